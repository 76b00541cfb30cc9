//! The bodies of Ollama's routes.

use super::shapes::{
    Field, Shape, boolean, counts, either, integer, list, model, number, object, one_of, string,
};

pub fn schemas() -> Vec<(&'static str, Shape)> {
    let images = ("images", list(string()), "In base64.");
    let message = object([
        ("*role", one_of(&["system", "user", "assistant", "tool"]), ""),
        ("content", string(), ""),
        ("thinking", string(), ""),
        images.clone(),
        ("tool_calls", list(object([])), "The calls that an assistant turn made."),
        ("tool_name", string(), "The tool that a `tool` turn answers for."),
    ]);
    let chat = request([
        ("messages", list(message.clone()), "The conversation so far. None loads the model."),
        ("tools", list(object([])), "What the model may call."),
    ]);
    let context = ("context", list(integer()), "Goes on from an earlier reply.");
    let generate = request([
        ("prompt", string(), "None loads the model."),
        ("system", string(), "The system prompt."),
        ("suffix", string(), "What comes after the gap to fill."),
        ("raw", boolean(), "Continue the prompt as it stands, without the model's template."),
        images,
        context.clone(),
    ]);
    let embed = object([
        model(),
        ("*input", either(string(), list(string())), "One text, or several."),
        ("dimensions", integer(), "Shortens each vector."),
        (
            "truncate",
            boolean(),
            "Whether a local model cuts a text that is too long. It does by default.",
        ),
    ]);
    let entry = object([
        ("*name", string(), ""),
        ("size", integer(), "In bytes."),
        ("details", object([]), ""),
        ("capabilities", list(string()), ""),
    ]);
    let vector = list(number());
    vec![
        ("OllamaChatRequest", chat),
        ("OllamaChatReply", reply([("*message", message, "")])),
        ("OllamaGenerateRequest", generate),
        ("OllamaGenerateReply", reply([("*response", string(), ""), context])),
        ("OllamaEmbedRequest", embed),
        ("OllamaEmbeddings", object([("*embeddings", list(vector.clone()), "")])),
        ("OllamaEmbeddingRequest", object([model(), ("*prompt", string(), "")])),
        ("OllamaEmbedding", object([("*embedding", vector, "")])),
        ("OllamaModelName", object([("*model", string(), "")])),
        ("OllamaModelList", object([("*models", list(entry.clone()), "")])),
        ("OllamaModel", entry),
        (
            "OllamaProgress",
            object([
                ("*status", string(), ""),
                ("total", integer(), ""),
                ("completed", integer(), ""),
            ]),
        ),
        ("OllamaVersion", object([("*version", string(), "")])),
        ("OllamaError", object([("*error", string(), "")])),
    ]
}

fn request(own: impl IntoIterator<Item = Field>) -> Shape {
    let shared = [
        ("stream", boolean(), "Reply with a line of JSON for each piece. It is on by default."),
        ("think", either(boolean(), one_of(&["low", "medium", "high", "max"])), ""),
        ("format", either(one_of(&["json"]), object([])), "JSON, or a schema for it."),
        (
            "options",
            counts(["num_predict", "num_ctx", "top_k", "seed"]),
            "These, and the other sampling settings.",
        ),
        ("keep_alive", either(number(), string()), "How long a local model stays loaded."),
    ];
    object([model()].into_iter().chain(own).chain(shared))
}

fn reply(own: impl IntoIterator<Item = Field>) -> Shape {
    let shared = [
        ("*done", boolean(), ""),
        ("done_reason", one_of(&["stop", "length", "load", "unload"]), ""),
        ("prompt_eval_count", integer(), ""),
        ("eval_count", integer(), ""),
        ("total_duration", integer(), "In nanoseconds."),
    ];
    object(own.into_iter().chain(shared))
}
