"""Uses the chat model and the embedder named by the arguments through Ollama's Python client."""

import json
import sys

import ollama

model, embedder = sys.argv[1:]
greedy = {"temperature": 0, "num_predict": 12}
question = [{"role": "user", "content": "What is the capital of France?"}]

reply = ollama.chat(model, question, options=greedy | {"num_ctx": 4096}, keep_alive=-1)
assert "Paris" in reply.message.content, reply
assert min(reply.load_duration, reply.prompt_eval_duration, reply.eval_duration) > 0, reply
assert reply.prompt_eval_count > 10 and reply.eval_count > 1, reply
(running,) = ollama.ps().models
assert running.model == f"{model}:latest" and running.context_length >= 4096, running
assert running.expires_at.year > 2100, running

schema = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
reply = ollama.chat(model, question, options=greedy | {"num_predict": 40}, format=schema)
assert json.loads(reply.message.content)["city"] == "Paris", reply

reply = ollama.generate(model, "1, 2, 3, 4, 5,", raw=True, options=greedy)
assert reply.response.startswith(" 6, 7") and reply.done_reason == "length", reply

shown = ollama.show(model)
assert (shown.details.family, shown.details.quantization_level) == ("llama", "Q8_0"), shown
assert shown.details.parameter_size.startswith("134.") and "<|im_start|>" in shown.template, shown
assert shown.modelinfo["llama.context_length"] == 8192, shown
assert ollama.show(embedder).capabilities == ["embedding"]

cat, kitten, tax, long = ollama.embed(embedder, ["cat", "kitten", "tax", "cat " * 9000]).embeddings


def likeness(one: list[float], other: list[float]) -> float:
    return sum(a * b for a, b in zip(one, other, strict=True))


assert likeness(cat, kitten) > likeness(cat, tax) and likeness(long, cat) > likeness(long, tax)
assert likeness(ollama.embeddings(embedder, "cat").embedding, cat) > 0.999
try:
    ollama.embed(embedder, "cat " * 9000, truncate=False)
    raise AssertionError("a text that is too long was cut")
except ollama.ResponseError as error:
    assert error.status_code == 400, error
