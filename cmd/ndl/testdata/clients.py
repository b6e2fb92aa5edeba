"""Uses a running ndl serve through the official client and through lm-evaluation-harness."""

import math
import sys
from typing import Any

import openai
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.models.openai_completions import LocalCompletionsAPI

URL, EXPORTED = sys.argv[1:]


def official_client() -> None:
    client = openai.OpenAI(base_url=URL, max_retries=0)
    assert [model.id for model in client.models.list()] == ["three", "one", "tiny", "auto"]
    assert client.models.retrieve("one").owned_by == "ndl"

    text: dict[str, Any] = {"model": "three", "prompt": "The rays of", "seed": 1, "logprobs": 3, "stop": ["zzz"]}
    whole = client.completions.create(**text, extra_body={"disagreement": True})
    openai.types.Completion.model_validate(whole.to_dict())
    assert "".join(chunk.choices[0].text for chunk in client.completions.create(**text, stream=True)) == whole.choices[0].text
    assert len(whole.choices[0].disagreement) == whole.usage.completion_tokens

    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    chat: dict[str, Any] = {"model": "auto", "messages": messages, "seed": 1, "n": 2, "max_completion_tokens": 8}
    reply = client.chat.completions.create(**chat, logprobs=True, top_logprobs=2)
    openai.types.chat.ChatCompletion.model_validate(reply.to_dict())
    assert len(reply.choices[1].logprobs.content[0].top_logprobs) == 2
    with client.chat.completions.stream(**chat, stream_options={"include_usage": True}) as stream:
        try:
            streamed = stream.get_final_completion()
        except openai.LengthFinishReasonError as cut:
            streamed = cut.completion
    assert [c.message.content for c in streamed.choices] == [c.message.content for c in reply.choices]
    assert streamed.usage.total_tokens == reply.usage.total_tokens

    refusals: list[tuple[Any, str, dict[str, Any]]] = [
        (openai.NotFoundError, client.api_key, {"model": "gpt"}),
        (openai.BadRequestError, client.api_key, {"max_tokens": 9999}),
        (openai.AuthenticationError, "wrong", {}),
    ]
    for error, key, change in refusals:
        try:
            client.with_options(api_key=key).completions.create(**text | change)
        except error as refusal:
            assert refusal.code, refusal
        else:
            raise AssertionError(f"no {error.__name__}")


def harness() -> None:
    served = LocalCompletionsAPI(base_url=f"{URL}/completions", model="three", tokenizer=EXPORTED, batch_size=3, max_length=256)
    local = HFLM(EXPORTED, dtype="float32", device="cpu", trust_remote_code=True, max_length=256)

    def both(method: str, *requests: tuple[Any, ...]) -> Any:
        instances = [Instance(method, {}, arguments, i) for i, arguments in enumerate(requests)]
        return zip(*(getattr(model, method)(instances) for model in (served, local)), strict=True)

    pairs = [("The rays of", " the"), ("The rays of", " light are bent"), ("Café 光", " é 光"), ("It is", " not so.")]
    greedy = set()
    for ours, theirs in both("loglikelihood", *pairs):
        assert math.isclose(ours[0], theirs[0], abs_tol=1e-4) and ours[1] == theirs[1], (ours, theirs)
        greedy.add(ours[1])
    assert greedy == {True, False}
    until = {"until": ["e s", "."], "max_gen_toks": 20}
    for ours, theirs in both("generate_until", *((context, until) for context, _ in pairs[1:])):
        assert ours == theirs, (ours, theirs)


official_client()
harness()
