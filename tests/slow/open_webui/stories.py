"""What the user asks, and what the model replies at each step."""

import secrets
from dataclasses import dataclass, replace

from tests.support.wire import long_thought


@dataclass
class Step:
    thought: str
    text: str = ""
    calls: tuple = ()  # of (name, arguments)


@dataclass
class Turn:
    question: str
    steps: list


def unheard(*turns, long=False):
    """The same turns, with texts and thoughts that no store knows. A `long` thought is a proof."""

    def anew(step):
        mark = secrets.token_hex(4)
        thought = f"{step.thought.strip()} {long_thought(mark) if long else mark}"
        return replace(step, thought=thought, text=step.text and f"{step.text} ({secrets.token_hex(4)})")

    return [Turn(f"{turn.question} ({secrets.token_hex(4)})", list(map(anew, turn.steps))) for turn in turns]


def thoughts_of(turns):
    return [step.thought for turn in turns for step in turn.steps]


def _forecast(day):
    return "get_forecast", {"code": "LIS", "day": day}


def _fetch(page):
    return "fetch_url", {"url": f"https://trams.example/28/{page}"}


_FIND_LISBON = Step(
    "The forecast needs a city code.\nI'll find Lisbon's first.", calls=[("find_city", {"name": "Lisbon"})]
)

SATURDAY = Turn(
    "Will I need an umbrella in Lisbon on Saturday?",
    [
        _FIND_LISBON,
        Step("The code is LIS. Now Saturday's forecast.", calls=[_forecast("Saturday")]),
        Step("Rain at 14 °C, so the answer is yes.", "Yes: rain is forecast, at 14 °C."),
    ],
)

WEEKEND = Turn(
    "Which day of the weekend is better for a walk in Lisbon?",
    [
        _FIND_LISBON,
        Step("The code is LIS. I can ask for both days at once.", calls=[_forecast("Saturday"), _forecast("Sunday")]),
        Step('\nSaturday says "Rain"; Sunday is dry and 5 °C warmer.\n', "Sunday: it will be sunny and 19 °C."),
    ],
)

JACKET = Turn(
    "Should I pack a jacket?",
    [Step("Saturday is wet and only 14 °C. No need to look again.", "Yes, a light waterproof one for Saturday.")],
)

TRAM = Turn(
    "How often does tram 28 run, and what does it cost?",
    [
        Step("The timetable should give the frequency.", calls=[_fetch("timetable")]),
        Step("Every 12 minutes. The price is on another page.", calls=[_fetch("fares")]),
        Step("I have both facts, and a source for each.", "Every 12 minutes [1], and a ticket is €3.20 [2]."),
    ],
)

RETURN_FARE = Turn("And there and back?", [Step("Two tickets at €3.20 make €6.40.", "€6.40 for both rides.")])
