"""Embeddings in OpenAI's format and in Google's. A text's vector is its length and its place."""

from openai.types.embedding_create_params import EmbeddingCreateParams as Params

from .chat import error
from .rules import need, need_key, need_known
from .script import Json, Reply, Seen, Text

__all__ = ["error", "read", "whole"]


def is_google(seen: Seen) -> bool:
    return seen.path.endswith(":batchEmbedContents")


def read(seen: Seen, key: str) -> None:
    if is_google(seen):  # ai.google.dev/api/embeddings
        need_key(seen, "x-goog-api-key", key, "API key not valid", 400)
        seen.model = seen.path.split("/models/")[1].split(":")[0]
        need_known(seen.body, "requests")
        for request in seen.body["requests"]:
            need_known(request, "model content taskType title outputDimensionality")
            need(request["model"] == f"models/{seen.model}", "each request must name the model")
        texts = [request["content"]["parts"][0]["text"] for request in seen.body["requests"]]
    else:
        need_key(seen, "authorization", f"Bearer {key}", "Incorrect API key")
        need_known(seen.body, Params.__annotations__)
        seen.model, given = seen.body["model"], seen.body["input"]
        texts = [given] if isinstance(given, str) else given
    need(texts and all(texts), "input must not be empty")
    seen.turns = [("user", [Text(text) for text in texts])]


def whole(seen: Seen, reply: Reply) -> Json:
    vectors = [[len(block.text) + 0.5, at + 0.5] for at, block in enumerate(seen.blocks(Text))]
    if is_google(seen):
        return {"embeddings": [{"values": vector} for vector in vectors]}
    data = [{"object": "embedding", "index": at, "embedding": it} for at, it in enumerate(vectors)]
    usage = {"prompt_tokens": reply.usage.prompt, "total_tokens": reply.usage.prompt}
    return {"object": "list", "model": seen.model, "data": data[::-1], "usage": usage}
