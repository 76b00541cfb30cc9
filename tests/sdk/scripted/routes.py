"""Which provider a path belongs to, and its verdict on a request."""

import re
from types import ModuleType

from botocore.exceptions import BotoCoreError

from . import chat, completions, converse, embeddings, gemini, messages, responses
from .rules import Rejected
from .script import Json, Seen

KEY = "provider-secret-key"
ROUTES = {
    r"/chat/completions": chat,
    r"(?<!/chat)/completions": completions,
    r"/embeddings|:batchEmbedContents": embeddings,
    r"/responses": responses,
    r"/messages(/count_tokens)?|:(streamR|r)awPredict": messages,
    r":((streamG|g)enerateContent|countTokens)": gemini,
    r"/(converse(-stream)?|count-tokens)": converse,
}
# How reading a request of the wrong shape fails. A real provider answers each with a 400.
MALFORMED = (AssertionError, AttributeError, LookupError, TypeError, ValueError, BotoCoreError)


def dialect_for(path: str) -> ModuleType | None:
    found = (module for end, module in ROUTES.items() if re.search(rf"({end})(\?|$)", path))
    return next(found, None)


def refusal(dialect: ModuleType, seen: Seen) -> tuple[int, Json] | None:
    """The status and body of the vendor's refusal, if it would refuse."""
    try:
        dialect.read(seen, KEY)
    except Rejected as rejected:
        return rejected.status, dialect.error(seen, str(rejected), rejected.status)
    except MALFORMED as malformed:
        return 400, dialect.error(seen, repr(malformed), 400)
    return None
