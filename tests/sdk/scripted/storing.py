"""OpenAI's Responses, on an account that stores them. Whoever has its key can name what is there."""

from . import responses
from .rules import need, sign
from .script import Json, Reply, Seen

read, whole = responses.read, responses.whole


class Account:
    """Its `read` and `whole` take the place of those in `responses`."""

    def __init__(self) -> None:
        self.histories: dict[tuple[str, str], list[Json]] = {}
        self.items: dict[tuple[str, str], Json] = {}
        self.input: list[Json] = []
        self.count = 0

    def read(self, seen: Seen, key: str) -> None:
        body, earlier = seen.body, []
        if previous := body.get("previous_response_id"):
            # Error text.
            need((seen.vendor, previous) in self.histories, "Previous response not found")
            earlier = self.histories[seen.vendor, previous]
        items = body["input"]
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        self.input = earlier + [self.fill(seen, item) for item in items]
        seen.body = body | {"input": self.input}
        read(seen, key)
        seen.body = body

    def fill(self, seen: Seen, item: Json) -> Json:
        # `ItemReference` in openai/types/responses/response_input_item_param.py: `type` is optional.
        is_reference = set(item) <= {"id", "type"}
        if is_reference or (item.get("type") == "reasoning" and not item.get("encrypted_content")):
            need((seen.vendor, item["id"]) in self.items, "Item not found", 404)
            return self.items[seen.vendor, item["id"]]
        return item

    def whole(self, seen: Seen, reply: Reply) -> Json:
        self.count += 1
        response, stores = whole(seen, reply), seen.body.get("store", True)
        response |= {"id": f"resp_{self.count}", "store": stores}
        output = []
        for item in response["output"]:
            item["id"] += f"_{self.count}"
            hidden = {"encrypted_content": sign(seen.model)} if item["type"] == "reasoning" else {}
            output.append(item | hidden)
        if stores:
            self.histories[seen.vendor, response["id"]] = self.input + output
            self.items |= {(seen.vendor, item["id"]): item for item in output}
        return response
