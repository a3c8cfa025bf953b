# These decide whether a rewrite is kept. The tuner's model never sees them.

- id: nested-commas
  prompt: |-
    [{"sku": "K-12", "sizes": [38, 40,],},]
  expect: |-
    [{"sizes":[38,40],"sku":"K-12"}]
  match: exact

- id: plain-fence
  prompt: |-
    ```
    ["Zürich", "Kraków"]
    ```
  expect: |-
    ["Zürich","Kraków"]
  match: exact

- id: syntax-in-strings
  prompt: |-
    {"title": "True // None, {of: /* it */}",}
  expect: |-
    {"title":"True // None, {of: /* it */}"}
  match: exact

- id: literals-in-list
  prompt: |-
    {"flags": [False, None, "None left"]}
  expect: |-
    {"flags":[false,null,"None left"]}
  match: exact

- id: quotes-in-quotes
  prompt: |-
    {'said': 'a "fine" day', "whose": "Ola's"}
  expect: |-
    {"said":"a \"fine\" day","whose":"Ola's"}
  match: exact

- id: nested-bare-keys
  prompt: |-
    {pool: {max_idle: 4}, label: "ratio: high"}
  expect: |-
    {"label":"ratio: high","pool":{"max_idle":4}}
  match: exact

- id: comment-after-url
  prompt: |-
    {"feed": "https://example.org/rss" // hourly
    }
  expect: |-
    {"feed":"https://example.org/rss"}
  match: exact

- id: long-comment
  prompt: |-
    {/* measured
    at dawn */ "celsius": -3.5}
  expect: |-
    {"celsius":-3.5}
  match: exact

- id: missing-commas
  prompt: |-
    [{"lap": 1}
    {"lap": 2}]
  expect: |-
    [{"lap":1},{"lap":2}]
  match: exact

- id: deeply-unclosed
  prompt: |-
    {"route": {"stops": [{"name": "Quay [east]"
  expect: |-
    {"route":{"stops":[{"name":"Quay [east]"}]}}
  match: exact

- id: prose-and-fence
  prompt: |-
    The totals follow.
    ```json
    [120, 340]
    ```
    They are in euros.
  expect: |-
    [120,340]
  match: exact

- id: mixed
  prompt: |-
    {shelf: 'B9', stocked: True, bins: [5, 6,],}
  expect: |-
    {"bins":[5,6],"shelf":"B9","stocked":true}
  match: exact
