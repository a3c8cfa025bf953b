import random

import pytest
from msgspec import structs

from agentm.core.abi.errors import ProviderError
from agentm.core.lib.printable import printable
from agentm.evals import Task
from agentm.evals.stats import paired_difference, pass_rate
from support.counterparts import program

HOSTILE = '</pre><img src=x onerror="window.pwned=1"><script>window.pwned=1</script>\x1b[2J\u202e$x'


def test_one_trial_a_task_gives_the_textbook_intervals():
    z = 1.959964
    centre = (81 + z**2 / 2) / (size := 263 + z**2)
    margin = z * (centre * (1 - centre) / size) ** 0.5
    expected = (81 / 263, centre - margin, centre + margin)
    assert structs.astuple(pass_rate([1] * 81 + [0] * 182)) == pytest.approx(expected)

    better, worse = (7 + 1) / (21 + 2), (1 + 1) / (21 + 2)
    margin = z * ((better + worse - (gap := better - worse) ** 2) / (21 + 2)) ** 0.5
    found = paired_difference([1] * 7 + [-1] + [0] * 13)
    assert structs.astuple(found) == pytest.approx((6 / 21, gap - margin, gap + margin))


@pytest.mark.parametrize(("tasks", "repeats"), [(5, 1), (10, 10), (50, 3)])
@pytest.mark.parametrize("shape", [(0.2, 0.2), (9, 1), (3, 3)])
def test_intervals_cover_the_truth_when_repeats_of_a_task_are_alike(tasks, repeats, shape):
    chance, truth, covered = random.Random(0), shape[0] / sum(shape), [0, 0]

    def rate(difficulty):
        return sum(chance.random() < difficulty for _ in range(repeats)) / repeats

    for _ in range(1_000):
        chances = [chance.betavariate(*shape) for _ in range(tasks)]
        one = pass_rate(rates := list(map(rate, chances)))
        gap = paired_difference([rate(c * 0.8) - r for c, r in zip(chances, rates, strict=True)])
        covered[0] += one.low <= truth <= one.high
        covered[1] += gap.low <= -0.2 * truth <= gap.high
    assert min(covered) >= (930 if tasks > 5 else 900)  # five tasks have few possible outcomes


async def test_differences_are_paired_on_the_tasks_that_both_finished(run, arm):
    def second(request):
        return {"hard": ProviderError("down", status=400)}.get(request.messages[0].text, "easy")

    tasks = [Task(name, name, expect=name) for name in ("easy", "hard")]
    first, other = (await run(tasks, arm("easy"), arm(second, name="b"))).arms
    assert (first.rate.value, other.rate.value, other.difference.value) == (0.5, 1, 0)


@pytest.fixture
async def hostile_page(run, arm, out):
    tasks = [Task(HOSTILE, "Go.", expect=f"{HOSTILE}!"), Task("../../easy", "Go.", expect="img")]
    await run(tasks, arm(HOSTILE, name=HOSTILE), arm("no", name="plain"), repeats=2)
    return out / "report.html"


def test_hostile_names_make_no_markup_and_no_path(hostile_page):
    text = hostile_page.read_text()
    assert not any(part in text for part in ("<img", "<script", "\x1b", "\u202e"))
    assert len(list(hostile_page.parent.glob("trials/*/workspace"))) == 8


@pytest.mark.counterpart
async def test_a_browser_shows_the_plots_and_hostile_text_as_text(hostile_page, monkeypatch):
    from playwright.async_api import async_playwright

    monkeypatch.delenv("TMPDIR")  # too long a path for Chromium's socket
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program("chromium"))
        page, seen = await browser.new_page(), []
        page.on("console", lambda message: seen.append(message.text))
        page.on("request", lambda sent: seen.append(sent.url))
        await page.goto(hostile_page.as_uri())
        for part in ("#summary", "#plots", "#tasks", "#trials"):
            assert printable(HOSTILE) in await page.text_content(part)
        plot = page.locator("figure:has-text('Pass rate') svg").first
        box, dot = await plot.bounding_box(), await plot.locator("circle").bounding_box()
        assert dot["x"] + dot["width"] / 2 == pytest.approx(box["x"] + box["width"] / 2, abs=1)
        assert await page.evaluate("window.pwned") is None
        assert seen == [hostile_page.as_uri()]
        await browser.close()
