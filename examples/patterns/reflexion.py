"""Reflexion: try, check, draw a lesson from the failure, and try afresh with all the lessons so far."""

from command_line import run

from loopwright import BranchAgent, LlmAgent, LoopAgent, SequentialAgent
from loopwright.guards import MaxIterations


def evaluate(slogan):
    faults = [f"{word!r} has an e" for word in slogan.split() if "e" in word.lower()]
    if (count := len(slogan.split())) != 5:
        faults.append(f"it has {count} words, not 5")
    return {"slogan": slogan.strip(), "faults": faults}


def accept(trial, ctx):
    ctx.exit_loop()
    return trial["slogan"]


def remember(lesson, ctx):
    ctx.state.append("lessons", lesson)


attempt = LlmAgent(
    name="attempt",
    instructions="Reply with only a slogan of exactly 5 words, without the letter e.",
    prompt="Subject: ${loop.initial}\nLessons from your earlier attempts: ${state.get('lessons', [])}",
)
reflect = LlmAgent(
    name="reflect",
    instructions="Your slogan was refused. Say in one sentence what to do differently next time.",
    prompt="Slogan: ${input.slogan}\nFaults: ${input.faults}",
)
outcome = BranchAgent("not input.faults", cases={True: accept, False: SequentialAgent([reflect, remember])})

# The guard stops the run, where `max_iterations=4` would complete it with no slogan.
agent = LoopAgent(SequentialAgent([attempt, evaluate, outcome]), name="reflexion", guards=[MaxIterations(4)])

if __name__ == "__main__":
    print(run(agent, "a bakery").output)
