//! The bodies of Google's routes.

use super::shapes::{Shape, boolean, counts, integer, list, number, object, one_of, string};

pub fn schemas() -> Vec<(&'static str, Shape)> {
    let parts = (
        "*parts",
        list(object([])),
        "Each has `text`, `inlineData`, `fileData`, `functionCall` or `functionResponse`.",
    );
    let turn = object([("role", one_of(&["user", "model"]), ""), parts]);
    let config = object([
        ("maxOutputTokens", integer(), "The most tokens to write."),
        ("temperature", number(), ""),
        ("stopSequences", list(string()), "Text that ends the reply."),
        ("responseMimeType", one_of(&["text/plain", "application/json"]), ""),
        ("responseJsonSchema", object([]), "A schema for the reply. `responseSchema` works too."),
        ("thinkingConfig", object([("includeThoughts", boolean(), "")]), "How the model thinks."),
    ]);
    let request = object([
        ("*contents", list(turn.clone()), "The conversation so far."),
        ("systemInstruction", turn.clone(), "The system prompt."),
        ("tools", list(object([])), "What the model may call, under `functionDeclarations`."),
        ("toolConfig", object([]), ""),
        ("generationConfig", config, ""),
    ]);
    let candidate = object([("content", turn.clone(), ""), ("finishReason", string(), "")]);
    let usage = counts(["promptTokenCount", "candidatesTokenCount", "totalTokenCount"]);
    let embed = object([("*content", turn, ""), ("outputDimensionality", integer(), "")]);
    let vector = object([("*values", list(number()), "")]);
    let model = object([
        ("*name", string(), "`models/` and the model's name."),
        ("inputTokenLimit", integer(), ""),
        ("supportedGenerationMethods", list(string()), ""),
    ]);
    let error =
        object([("*code", integer(), ""), ("*message", string(), ""), ("*status", string(), "")]);
    vec![
        ("GeminiRequest", request),
        (
            "GeminiReply",
            object([("candidates", list(candidate), ""), ("usageMetadata", usage, "")]),
        ),
        ("GeminiTokenCount", counts(["*totalTokens"])),
        ("GeminiEmbedRequest", embed.clone()),
        ("GeminiEmbedding", object([("*embedding", vector.clone(), "")])),
        ("GeminiBatchRequest", object([("*requests", list(embed), "")])),
        ("GeminiEmbeddings", object([("*embeddings", list(vector), "")])),
        ("GeminiModelList", object([("*models", list(model.clone()), "")])),
        ("GeminiModel", model),
        ("GeminiError", object([("*error", error, "")])),
    ]
}
