"""For any run, its log replayed gives the history that the model was sent."""

import random
from typing import Literal

import agents
import pytest
from agents.extensions.handoff_filters import remove_all_tools
from support.agents import agent, logged
from support.raw_model import RawModel, function_call, message

from augments import CapabilityResult, Hook, ModelError, Runner, SandboxCapability, Verdict, tool
from augments.models.history import readable
from augments.runner.conversation import Conversation

SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}


@tool(effect="read")
async def echo(text: str) -> str:
    return text


@tool(effect="read")
async def picture() -> CapabilityResult:
    return CapabilityResult(True, "a picture", attachments=(IMAGE,))


@agents.function_tool(needs_approval=True)
async def pay() -> str:
    return "paid"


class RandomModel(RawModel):
    def __init__(self, chance):
        super().__init__()
        self.chance = chance

    async def get_response(self, **request):
        if self.chance.random() < 0.05:
            raise ModelError("an outage")
        calls = [
            function_call("echo", text=self.chance.choice(["plain", SECRET, "\ud83d"])),
            function_call("echo") | {"arguments": "{not JSON"},
            function_call("echo", text="again") | {"call_id": "same"},
            {"type": "custom_tool_call", "call_id": function_call("")["call_id"], "name": "shout", "input": "hi"},
            *map(function_call, ["picture", "pay", "unknown", "transfer_to_plain", "transfer_to_filtered"]),
        ]
        other = [{"type": "reasoning", "id": "rs", "summary": []}, message(self.chance.choice(["", "yes", SECRET]))]
        self.replies = [[*other[: self.chance.randrange(3)], *self.chance.sample(calls, self.chance.randrange(4))]]
        return await super().get_response(**request)


def random_agent(chance, model):
    class Meddler(SandboxCapability):
        type: Literal["meddler"] = "meddler"

        def hooks(self):
            return [Hook("before", "turn", self.meddle), Hook("after", "run", self.judge)]

        async def meddle(self, moment):
            services = self.context.services
            if chance.random() < 0.2:
                services.tell(f"a notice with {SECRET}")
            if chance.random() < 0.1:
                await services.replace_history([{"role": "user", "content": f"a summary with {SECRET}"}], "shorter")

        def judge(self, moment):
            return Verdict("retry", "no") if moment.output is not None and chance.random() < 0.3 else None

    shout = agents.CustomTool("shout", "Shout.", lambda context, text: text.upper())
    plain, filtered = (agents.Agent(name=name, tools=[pay, shout]) for name in ("plain", "filtered"))
    plain.handoffs = filtered.handoffs = handoffs = [plain, agents.handoff(filtered, input_filter=remove_all_tools)]
    settings = {"tools": [echo, picture, pay, shout], "handoffs": handoffs, "allow_ungated": ["shout"]}
    return agent(model=model, capabilities=[Meddler()], budget={"turns": chance.randint(3, 8)}, **settings)


async def outcome(running):
    try:
        return await running
    except ModelError as error:
        assert str(error) == "an outage"
        return error


@pytest.mark.parametrize("seed", range(8))
async def test_the_log_replayed_gives_each_history_that_the_model_was_sent(seed, monkeypatch):
    monkeypatch.setattr("augments.models.wires.sdk.attachments_apart", list)  # as for the Responses API
    chance = random.Random(seed)
    declared = random_agent(chance, model := RandomModel(chance))
    run = await outcome(Runner.run(declared, f"use {SECRET}"))
    for _ in range(5):
        answers = {
            call.id: chance.choice([True, "no"]) for call in getattr(run, "pending", ()) if chance.random() < 0.8
        }
        text = "more" if getattr(run, "status", "") == "completed" or chance.random() < 0.3 else None
        run = await outcome(Runner.resume(run.run_id, text, agent=declared, approve=answers or None))
    replayed, histories = Conversation(), []
    for event in logged(run):
        histories += [replayed.history] if event.type == "model_replied" else []
        replayed.apply(event)
    # A request leaves out empty replies, which servers refuse.
    assert [readable(history, lambda item: True) for history in histories] == [r.items for r in model.requests]
    assert (len(histories) > 2, SECRET in str(histories)) == (True, False)
    assert getattr(run, "history", replayed.history) == replayed.history
    for history in histories:
        calls = [item["call_id"] for item in history if item.get("type", "").endswith("_call")]
        assert calls == [item["call_id"] for item in history if item.get("type", "").endswith("_output")]
        assert len(set(calls)) == len(calls)


async def test_a_signed_url_reaches_the_model_whole_and_the_log_only_encrypted(state):
    image = {"type": "input_image", "image_url": f"https://a.test/a.png?token={SECRET}"}

    @tool(effect="read")
    async def signed() -> CapabilityResult:
        return CapabilityResult(True, "a picture", attachments=(image,))

    model = RawModel(function_call("signed"), message("done"))
    await Runner.run(agent(model=model, tools=[signed]), "go")
    assert model.requests[-1].items[-1]["content"][-1] == image
    assert SECRET not in next(state.glob("runs/*/log.jsonl")).read_text()
