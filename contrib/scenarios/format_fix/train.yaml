# The tuner's model sees those of these tasks that the tool fails.

- id: valid
  prompt: |-
    {"b": 1, "a": [true, null]}
  expect: |-
    {"a":[true,null],"b":1}
  match: exact

- id: trailing-comma
  prompt: |-
    {"items": [1, 2, 3,],}
  expect: |-
    {"items":[1,2,3]}
  match: exact

- id: fence
  prompt: |-
    ```json
    {"ok": true}
    ```
  expect: |-
    {"ok":true}
  match: exact

- id: comma-in-string
  prompt: |-
    {"note": "ends with ,]",}
  expect: |-
    {"note":"ends with ,]"}
  match: exact

- id: python-literals
  prompt: |-
    {"on": True, "owner": None}
  expect: |-
    {"on":true,"owner":null}
  match: exact

- id: single-quotes
  prompt: |-
    {'city': 'Lima'}
  expect: |-
    {"city":"Lima"}
  match: exact

- id: bare-keys
  prompt: |-
    {host: "db", port: 5432}
  expect: |-
    {"host":"db","port":5432}
  match: exact

- id: line-comment
  prompt: |-
    {"retries": 3 // at most
    }
  expect: |-
    {"retries":3}
  match: exact

- id: block-comment
  prompt: |-
    [1, /* two is gone */ 3]
  expect: |-
    [1,3]
  match: exact

- id: missing-comma
  prompt: |-
    {"x": 1
    "y": 2}
  expect: |-
    {"x":1,"y":2}
  match: exact

- id: unclosed
  prompt: |-
    {"tags": ["a", "b"
  expect: |-
    {"tags":["a","b"]}
  match: exact

- id: prose
  prompt: |-
    Here it is: {"id": 7} Anything else?
  expect: |-
    {"id":7}
  match: exact
