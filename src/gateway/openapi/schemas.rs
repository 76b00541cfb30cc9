//! The bodies of the model routes. The gateway forwards them as bytes, so they have no Rust types.

use super::shapes::{
    Field, Shape, binary, boolean, counts, either, integer, list, model, number, object, one_of,
    string, text_or_parts,
};
use super::{gemini, ollama};

pub fn all() -> Vec<(&'static str, Shape)> {
    [
        chat(),
        messages(),
        responses(),
        completions(),
        media(),
        reranking(),
        plain(),
        ollama::schemas(),
        gemini::schemas(),
    ]
    .concat()
}

fn chat() -> Vec<(&'static str, Shape)> {
    let message = object([
        ("*role", one_of(&["system", "developer", "user", "assistant", "tool"]), ""),
        (
            "content",
            text_or_parts(),
            "Text, or `text`, `image_url`, `input_audio` and `file` parts.",
        ),
        ("tool_calls", list(object([])), "The calls that an assistant turn made."),
        ("tool_call_id", string(), "The call that a `tool` turn answers."),
    ]);
    let request = object([
        model(),
        ("*messages", list(message.clone()), "The conversation so far."),
        stream(),
        ("stream_options", object([("include_usage", boolean(), "End with a usage chunk.")]), ""),
        ("max_completion_tokens", integer(), "The most tokens to write. `max_tokens` works too."),
        temperature(),
        ("stop", either(string(), list(string())), "Text that ends the reply."),
        tools(),
        ("tool_choice", either(one_of(&["auto", "none", "required"]), object([])), ""),
        ("reasoning_effort", string(), "How hard the model thinks."),
        ("response_format", object([]), "`json_object`, or `json_schema` with a schema."),
    ]);
    let choice = object([
        ("index", integer(), ""),
        ("message", message, ""),
        ("finish_reason", string(), ""),
    ]);
    let usage = counts(["prompt_tokens", "completion_tokens", "total_tokens"]);
    vec![
        ("ChatRequest", request),
        ("ChatCompletion", reply([("*choices", list(choice), "")], usage)),
    ]
}

fn messages() -> Vec<(&'static str, Shape)> {
    let turn = object([
        ("*role", one_of(&["user", "assistant", "system"]), ""),
        ("*content", text_or_parts(), "Text, or blocks of text, media, thinking and tool use."),
    ]);
    let prompt = [
        model(),
        ("*messages", list(turn), "The conversation so far."),
        ("system", text_or_parts(), "The system prompt."),
        tools(),
        ("tool_choice", object([("*type", one_of(&["auto", "none", "any", "tool"]), "")]), ""),
        ("thinking", object([("*type", string(), ""), ("budget_tokens", integer(), "")]), ""),
    ];
    let request = object(prompt.clone().into_iter().chain([
        ("*max_tokens", integer(), "The most tokens to write."),
        stream(),
        temperature(),
        ("stop_sequences", list(string()), "Text that ends the reply."),
        ("output_config", object([]), "A JSON schema for the reply, under `format`."),
    ]));
    let usage = counts([
        "input_tokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
        "output_tokens",
    ]);
    let fields = [("*content", list(object([])), ""), ("stop_reason", string(), "")];
    vec![
        ("MessagesRequest", request),
        ("MessagesReply", reply(fields, usage)),
        ("CountRequest", object(prompt)),
        ("TokenCount", counts(["*input_tokens"])),
        ("MessagesError", object([("*type", one_of(&["error"]), ""), error()])),
    ]
}

fn responses() -> Vec<(&'static str, Shape)> {
    let request = object([
        model(),
        ("*input", text_or_parts(), "Text, or the conversation's items."),
        ("instructions", string(), "The system prompt."),
        stream(),
        ("max_output_tokens", integer(), "The most tokens to write."),
        temperature(),
        tools(),
        ("reasoning", object([("effort", string(), "")]), "How hard the model thinks."),
        ("text", object([]), "A JSON schema for the reply, under `format`."),
        ("previous_response_id", string(), "A stored response of this key's to go on with."),
        ("store", boolean(), "Keep it in the store, or nowhere. By default it is kept in memory."),
    ]);
    let usage = counts(["input_tokens", "output_tokens", "total_tokens"]);
    let fields = [("*output", list(object([])), ""), ("status", string(), "")];
    let deleted = object([("*id", string(), ""), ("*deleted", boolean(), "")]);
    let items = object([("*data", list(object([])), ""), ("*has_more", boolean(), "")]);
    vec![
        ("ResponsesRequest", request),
        ("ResponsesReply", reply(fields, usage)),
        ("ResponseDeleted", deleted),
        ("InputItemList", items),
    ]
}

fn completions() -> Vec<(&'static str, Shape)> {
    let request = object([
        model(),
        ("*prompt", either(string(), list(string())), "The text to continue."),
        ("suffix", string(), "What comes after the gap to fill."),
        ("max_tokens", integer(), "The most tokens to write. A local model's default is 16."),
        stream(),
        temperature(),
        ("stop", either(string(), list(string())), "Text that ends the reply."),
    ]);
    let choice = object([("*text", string(), ""), ("finish_reason", string(), "")]);
    let usage = counts(["prompt_tokens", "completion_tokens", "total_tokens"]);
    vec![
        ("CompletionRequest", request),
        ("Completion", reply([("*choices", list(choice), "")], usage)),
    ]
}

fn reranking() -> Vec<(&'static str, Shape)> {
    let request = object([
        model(),
        ("*query", string(), ""),
        ("*documents", list(string()), ""),
        ("top_n", integer(), "How many of the best to return."),
        ("return_documents", boolean(), ""),
    ]);
    let result = object([("*index", integer(), ""), ("*relevance_score", number(), "")]);
    vec![
        ("RerankRequest", request),
        ("Ranking", object([("*results", list(result), "The best first.")])),
    ]
}

fn media() -> Vec<(&'static str, Shape)> {
    let embeddings = object([
        model(),
        ("*input", either(string(), list(string())), "One text, or several."),
        ("encoding_format", one_of(&["float", "base64"]), ""),
        ("dimensions", integer(), "Shortens each vector."),
    ]);
    let vector = either(list(number()), string());
    let vectors = list(object([("index", integer(), ""), ("embedding", vector, "")]));
    let usage = counts(["prompt_tokens", "total_tokens"]);
    let image = object([
        model(),
        ("*prompt", string(), "What to draw."),
        ("n", integer(), "How many images."),
        ("size", string(), "Such as `1024x1024`."),
    ]);
    let images = list(object([("url", string(), ""), ("b64_json", string(), "")]));
    let format = ("response_format", string(), "One that the provider offers.");
    let speech =
        object([model(), ("*input", string(), ""), ("*voice", string(), ""), format.clone()]);
    let form = object([
        model(),
        ("*file", binary(), "The recording."),
        ("language", string(), ""),
        format,
    ]);
    vec![
        ("EmbeddingsRequest", embeddings),
        ("Embeddings", object([("*data", vectors, ""), ("usage", usage, "")])),
        ("ImageRequest", image),
        ("Images", object([("*data", images, "")])),
        ("SpeechRequest", speech),
        ("Sound", binary()),
        ("TranscriptionForm", form),
        ("Transcription", object([("*text", string(), "")])),
    ]
}

fn plain() -> Vec<(&'static str, Shape)> {
    let model = object([
        ("*id", string(), "What a request gives as `model`."),
        ("*display_name", string(), ""),
        ("*owned_by", string(), "The provider with the greatest weight."),
    ]);
    vec![
        ("ModelList", object([("*data", list(model.clone()), "")])),
        ("Model", model),
        ("Health", object([("*status", one_of(&["ok"]), "")])),
        ("Error", object([error()])),
    ]
}

fn stream() -> Field {
    ("stream", boolean(), "Reply with server-sent events.")
}

fn temperature() -> Field {
    ("temperature", number(), "")
}

fn tools() -> Field {
    ("tools", list(object([])), "What the model may call.")
}

fn error() -> Field {
    ("*error", object([("*type", string(), ""), ("*message", string(), "")]), "")
}

fn reply(fields: impl IntoIterator<Item = Field>, usage: Shape) -> Shape {
    let shared = [("*id", string(), ""), ("*model", string(), ""), ("usage", usage, "")];
    object(shared.into_iter().chain(fields))
}
