"""Chats that both earlier releases have stored, as `store-format-N-chats.sql`. Never remake those files.

Each reply's thought is its name here, unless THOUGHTS has another.
"""

from tests.support.wire import assistant, call, result, system, user

THEN = 1_800_014_400  # Friday 2027-01-15, 12:00 UTC
OPEN_WEBUI = {"headers": {"User-Agent": "Python/3.12 aiohttp/3.14.5"}}  # 0.2.0 gave it tickets
JWT = {"headers": {"authorization": "Bearer e30.eyJpc3MiOiJhIiwic3ViIjoiYiJ9.c2ln"}}
TOOL = {"tools": [{"type": "function", "function": {"name": "salary_lookup"}}]}
INTERPRETER = "\n#### Code Interpreter\n\nYou have access to a Python code interpreter."
HASHED, LONE = call("call_7c1e9a40b3d2f6e8a5c4", "look"), call("call_5d2f8b61c4e3a7f9b6d5", "news")
RANDOM = [call(f"call_Zk3p9Qw2Lm8Rt5Y{n}", arguments=f'{{"step": {n}}}') for n in range(5)]
COUNTED = [call("call_0", arguments=f'{{"page": {page}}}') for page in (1, 2)]


def memory(fact):
    return system(f"<memory_context>{fact}</memory_context>")


def cited(question, sources="<source>a file</source>"):
    return user(f"### Task:\nCite.\n<context>\n{sources}\n</context>\n\n{question}")


def step(made):
    return [assistant("", made), result(made)]


HERS = [memory("hers"), user("Search.")]
# The name -> the history, the reply and the request's options.
CHATS = {
    "plain": ([user("Good day.")], ["Good day!"], {}),
    "after plain": ([user("Good day."), assistant("Good day!"), user("Bye.")], ["Bye!"], {}),
    "her memories": ([memory("hers"), user("hi")], ["Hello! How can I help you today?"], {}),
    "her guessable call": ([memory("hers"), user("Time?")], ["Let me look.", call("call_0", "clock")], {}),
    "her file": ([cited("Safe?")], ["Yes."], {}),
    "with code": ([user(f"Plot the tides.{INTERPRETER}")], ["A plot."], {}),
    "step 1": (HERS, ["", RANDOM[0]], {}),
    "step 2": ([*HERS, *step(RANDOM[0])], ["", RANDOM[1]], {}),
    "step 3": ([*HERS, *step(RANDOM[0]), *step(RANDOM[1])], ["And more.", RANDOM[2]], {}),
    "two calls": ([memory("hers"), user("Both.")], ["", RANDOM[3], RANDOM[4]], {}),
    "her hashed id": ([memory("hers"), user("Look.")], ["", HASHED], {}),
    "his hashed id": ([memory("his"), user("Look.")], ["", HASHED], {}),
    "a lone hashed id": ([memory("hers"), user("When is my treatment?")], ["", LONE], {}),
    "under a JWT": ([user("Well?")], ["Yes."], JWT),
    "with a clock": ([system("It is Friday, 2027-01-15 12:00."), user("Now?")], ["Yes."], {}),
    "her surgery": ([system("Surgery is at 14:00."), user("When?")], ["Soon."], {}),
    "her tool": ([user("hey")], ["Hey!"], TOOL),
    "a twin with her tool": ([user("yo")], ["Yo!"], TOOL),
    "a twin without it": ([user("yo")], ["Yo!"], {}),
    "page 1": ([user("Read.")], ["", COUNTED[0]], {}),
    "page 2": ([user("Read."), *step(COUNTED[0])], ["", COUNTED[1]], {}),
    "first half": ([user("Tell.")], ["Once"], {}),
    "second half": ([user("Tell."), assistant("Once")], [" upon a time."], {}),
    "with a ticket": ([memory("hers"), user("My salary is 90,000. Fair?")], ["It is."], OPEN_WEBUI),
    "another ticket": ([user("Two?")], ["Two."], OPEN_WEBUI),
    **{f"crowd {n}": ([user(f"Question {n}")], ["OK."], {}) for n in range(18)},
}
THOUGHTS = {"her tool": "I could call salary_lookup.", "her surgery": "It is on 2027-01-15, then."}
