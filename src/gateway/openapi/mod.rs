//! The OpenAPI 3.1 document, built from the router's routes and the admin API's handlers.

mod gemini;
mod ollama;
mod schemas;
mod shapes;

use serde_json::{Value, json};
use utoipa::openapi::path::{OperationBuilder, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::security::{ApiKey, ApiKeyValue, Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{
    ComponentsBuilder, Content, ContentBuilder, HttpMethod, InfoBuilder, OpenApi, OpenApiBuilder,
    Paths, Ref, Required, ResponseBuilder, SecurityRequirement, Tag,
};

use super::admin;
use crate::llm::dialect::{Delivery, EmbeddingFormat, Format, OllamaRoute};
use crate::router::Route;

const JSON: &str = "application/json";

const ABOUT: &str = "One port for every model. Each chat format reaches any provider. \
    Fields that are not listed here pass through when the provider speaks the same format. Send a \
    key as `Authorization: Bearer` or `x-api-key`; a gateway without keys needs none.";

pub fn document() -> OpenApi {
    let mut paths = Paths::new();
    for route in Route::ALL {
        paths.add_path_operation(route.path(), vec![HttpMethod::Post], call(route, ""));
        if is_anthropic(route) {
            let path = format!("/anthropic{}", route.path());
            paths.add_path_operation(path, vec![HttpMethod::Post], call(route, "anthropic_"));
        }
    }
    let models =
        operation("Models", "list_models", "List the models that the key may use", "ModelList");
    let model =
        operation("Models", "get_model", "Describe one model", "Model").parameter(in_path("id"));
    let health = operation("Models", "health", "Check that the gateway is up", "Health");
    for (path, operation) in [
        ("/v1/models", keyed(models, "Error")),
        ("/v1/models/{id}", keyed(model, "Error")),
        ("/health", health.tags(Some(["Health"]))),
        (
            "/api/version",
            operation(
                "Ollama",
                "ollama_version",
                "Name the release whose API this is",
                "OllamaVersion",
            ),
        ),
        (
            "/api/tags",
            keyed(
                operation(
                    "Ollama",
                    "ollama_tags",
                    "List the models that the key may use",
                    "OllamaModelList",
                ),
                "OllamaError",
            ),
        ),
        (
            "/api/ps",
            keyed(
                operation(
                    "Ollama",
                    "ollama_ps",
                    "List the models that are in memory",
                    "OllamaModelList",
                ),
                "OllamaError",
            ),
        ),
        (
            "/v1beta/models",
            keyed(
                operation(
                    "Gemini",
                    "gemini_list_models",
                    "List the models that the key may use",
                    "GeminiModelList",
                ),
                "GeminiError",
            ),
        ),
        (
            "/v1beta/models/{model}",
            keyed(
                operation("Gemini", "gemini_get_model", "Describe one model", "GeminiModel")
                    .parameter(in_path("model")),
                "GeminiError",
            ),
        ),
    ] {
        paths.add_path_operation(path, vec![HttpMethod::Get], operation);
    }
    add_ollamas_library(&mut paths);
    add_stored_responses(&mut paths);

    let components = ComponentsBuilder::new()
        .schemas_from_iter(schemas::all())
        .security_scheme("bearer_key", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)))
        .security_scheme(
            "header_key",
            SecurityScheme::ApiKey(ApiKey::Header(ApiKeyValue::new("x-api-key"))),
        );
    let info = InfoBuilder::new()
        .title("CrabTalk gateway")
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some(ABOUT));
    OpenApiBuilder::new()
        .info(info)
        .paths(paths)
        .components(Some(components.build()))
        .tags(Some(["Chat", "Media", "Models", "Ollama", "Gemini", "Health"].map(Tag::new)))
        .build()
        .merge_from(admin::openapi())
}

fn add_stored_responses(paths: &mut Paths) {
    let about = |id, summary, reply| {
        let operation = operation("Chat", id, summary, reply).parameter(in_path("id"));
        keyed(operation, "Error")
            .response("404", response("The key has no such response.", "Error"))
    };
    let get = about("get_response", "Fetch a stored response", "ResponsesReply");
    let delete = about("delete_response", "Delete a stored response", "ResponseDeleted");
    let mut items = about("list_input_items", "List a stored response's input", "InputItemList");
    for name in ["limit", "order", "after"] {
        let parameter = in_path(name).parameter_in(ParameterIn::Query);
        items = items.parameter(parameter.required(Required::False));
    }
    paths.add_path_operation("/v1/responses/{id}", vec![HttpMethod::Get], get);
    paths.add_path_operation("/v1/responses/{id}", vec![HttpMethod::Delete], delete);
    paths.add_path_operation("/v1/responses/{id}/input_items", vec![HttpMethod::Get], items);
}

fn add_ollamas_library(paths: &mut Paths) {
    let named = |id, summary, reply| {
        let body = RequestBodyBuilder::new().required(Some(Required::True));
        let body = body.content(JSON, content("OllamaModelName")).build();
        operation("Ollama", id, summary, reply).request_body(Some(body))
    };
    let show = keyed(named("ollama_show", "Describe one model", "OllamaModel"), "OllamaError");
    paths.add_path_operation("/api/show", vec![HttpMethod::Post], show);
    let pull = named("ollama_pull", "Download a model", "OllamaProgress");
    let delete = named("ollama_delete", "Remove a pulled model", "OllamaProgress")
        .response("200", ResponseBuilder::new().description("It is removed."));
    for (path, method, operation) in
        [("/api/pull", HttpMethod::Post, pull), ("/api/delete", HttpMethod::Delete, delete)]
    {
        let schemes =
            [SecurityRequirement::default(), SecurityRequirement::new("admin_token", [""; 0])];
        let refusal =
            "The gateway has keys or is open to other machines, and the admin token is missing.";
        let operation =
            operation.securities(Some(schemes)).response("401", response(refusal, "OllamaError"));
        paths.add_path_operation(path, vec![method], operation);
    }
}

fn in_path(name: &str) -> ParameterBuilder {
    let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path);
    parameter.required(Required::True).schema(Some(shapes::string()))
}

fn is_anthropic(route: Route) -> bool {
    matches!(route, Route::Chat(Format::Messages) | Route::CountTokens(Format::Messages))
}

fn call(route: Route, id_prefix: &str) -> OperationBuilder {
    let hello = json!([{ "role": "user", "content": "Hello" }]);
    let parts = json!({ "parts": [{ "text": "Hello" }] });
    let (id, summary, request, reply, example) = match route {
        Route::Chat(Format::Chat) => (
            "create_chat_completion",
            "Chat in OpenAI's Chat Completions format",
            "ChatRequest",
            "ChatCompletion",
            json!({ "model": "gpt-6-luna", "messages": hello, "stream": false }),
        ),
        Route::Chat(Format::Messages) => (
            "create_message",
            "Chat in Anthropic's Messages format",
            "MessagesRequest",
            "MessagesReply",
            json!({ "model": "claude-sonnet-5-5", "max_tokens": 1024, "messages": hello }),
        ),
        Route::Chat(Format::Responses) => (
            "create_response",
            "Chat in OpenAI's Responses format",
            "ResponsesRequest",
            "ResponsesReply",
            json!({ "model": "gpt-6-luna", "input": "Hello" }),
        ),
        Route::Chat(Format::Completions) => (
            "create_completion",
            "Continue a text, or fill a gap in it",
            "CompletionRequest",
            "Completion",
            json!({ "model": "qwen2.5-coder:1.5b", "prompt": "def add(a, b):", "max_tokens": 64 }),
        ),
        Route::Chat(Format::Ollama(OllamaRoute::Chat)) => (
            "ollama_chat",
            "Chat in Ollama's format",
            "OllamaChatRequest",
            "OllamaChatReply",
            json!({ "model": "llama3.2", "messages": hello, "stream": false }),
        ),
        Route::Chat(Format::Ollama(OllamaRoute::Generate)) => (
            "ollama_generate",
            "Answer one prompt",
            "OllamaGenerateRequest",
            "OllamaGenerateReply",
            json!({ "model": "llama3.2", "prompt": "Hello", "stream": false }),
        ),
        Route::Chat(Format::Gemini(Delivery::Whole)) => (
            "gemini_generate",
            "Chat in Google's format",
            "GeminiRequest",
            "GeminiReply",
            json!({ "contents": [parts] }),
        ),
        Route::Chat(Format::Gemini(_)) => (
            "gemini_stream",
            "The same as a growing JSON array, or with `?alt=sse` as events",
            "GeminiRequest",
            "GeminiReply",
            json!({ "contents": [parts] }),
        ),
        Route::CountTokens(Format::Gemini(_)) => (
            "gemini_count_tokens",
            "Count a prompt's tokens, or estimate them",
            "GeminiRequest",
            "GeminiTokenCount",
            json!({ "contents": [parts] }),
        ),
        Route::Vectors(EmbeddingFormat::Ollama) => (
            "ollama_embed",
            "Turn texts into vectors",
            "OllamaEmbedRequest",
            "OllamaEmbeddings",
            json!({ "model": "all-minilm", "input": ["Hello"] }),
        ),
        Route::Vectors(EmbeddingFormat::OllamaSingle) => (
            "ollama_embeddings",
            "Turn one text into a vector",
            "OllamaEmbeddingRequest",
            "OllamaEmbedding",
            json!({ "model": "all-minilm", "prompt": "Hello" }),
        ),
        Route::Vectors(EmbeddingFormat::Gemini) => (
            "gemini_embed",
            "Turn one text into a vector",
            "GeminiEmbedRequest",
            "GeminiEmbedding",
            json!({ "content": parts }),
        ),
        Route::Vectors(EmbeddingFormat::GeminiBatch) => (
            "gemini_batch_embed",
            "Turn texts into vectors",
            "GeminiBatchRequest",
            "GeminiEmbeddings",
            json!({ "requests": [{ "content": parts }] }),
        ),
        Route::Rerank => (
            "rerank",
            "Order documents by how well they answer a query",
            "RerankRequest",
            "Ranking",
            json!({ "model": "cross-encoder/ms-marco-MiniLM-L6-v2", "query": "What do crabs eat?", "documents": ["Algae", "Tides"] }),
        ),
        Route::CountTokens(_) => (
            "count_tokens",
            "Count a prompt's tokens, or estimate them",
            "CountRequest",
            "TokenCount",
            json!({ "model": "claude-sonnet-5-5", "messages": hello }),
        ),
        Route::Embeddings => (
            "create_embeddings",
            "Turn text into vectors",
            "EmbeddingsRequest",
            "Embeddings",
            json!({ "model": "text-embedding-3-small", "input": ["Hello"] }),
        ),
        Route::Images => (
            "create_image",
            "Generate images",
            "ImageRequest",
            "Images",
            json!({ "model": "gpt-image-2.6-flare", "prompt": "A crab at a desk" }),
        ),
        Route::Speech => (
            "create_speech",
            "Read text aloud",
            "SpeechRequest",
            "Sound",
            json!({ "model": "tts-1", "input": "Hello", "voice": "alloy" }),
        ),
        Route::Transcriptions => (
            "create_transcription",
            "Write down a recording",
            "TranscriptionForm",
            "Transcription",
            Value::Null,
        ),
    };
    let names_model = route.path().contains("{model}");
    let (tag, error) = match route {
        _ if route.is_ollamas() => ("Ollama", "OllamaError"),
        _ if names_model => ("Gemini", "GeminiError"),
        _ if is_anthropic(route) => ("Chat", "MessagesError"),
        Route::Chat(_) => ("Chat", "Error"),
        _ => ("Media", "Error"),
    };
    let sent_as = if route == Route::Transcriptions { "multipart/form-data" } else { JSON };
    let body =
        ContentBuilder::from(content(request)).example(Some(example).filter(Value::is_object));
    let body =
        RequestBodyBuilder::new().required(Some(Required::True)).content(sent_as, body.build());

    let success = ResponseBuilder::new().description("The model's reply.");
    let success = match route {
        Route::Speech => success.content("audio/*", content(reply)),
        Route::Chat(Format::Gemini(Delivery::Whole)) => success.content(JSON, content(reply)),
        Route::Chat(format) => success
            .description("The model's reply, or its stream.")
            .content(JSON, content(reply))
            .content(
                format.stream_type().to_str().unwrap_or_default(),
                Content::new(Some(shapes::string())),
            ),
        _ => success.content(JSON, content(reply)),
    };
    let operation = operation(tag, &format!("{id_prefix}{id}"), summary, reply)
        .request_body(Some(body.build()))
        .response("200", success);
    let operation = if names_model { operation.parameter(in_path("model")) } else { operation };
    [
        ("400", "The request is malformed, or cannot be translated for the provider."),
        ("404", "No provider serves the model."),
        ("413", "The body is too large."),
        ("429", "A rate limit or budget is used up, here or at the provider."),
        ("5XX", "Every provider failed (504: timed out), or the store is unreachable (503)."),
    ]
    .into_iter()
    .fold(keyed(operation, error), |operation, (status, meaning)| {
        operation.response(status, response(meaning, error))
    })
}

fn operation(tag: &str, id: &str, summary: &str, reply: &str) -> OperationBuilder {
    let operation = OperationBuilder::new().tag(tag).operation_id(Some(id)).summary(Some(summary));
    operation.response("200", response("Success.", reply))
}

fn keyed(operation: OperationBuilder, error: &str) -> OperationBuilder {
    let schemes = ["bearer_key", "header_key"].map(|name| SecurityRequirement::new(name, [""; 0]));
    operation
        .securities(Some(schemes))
        .response("401", response("The key is missing, wrong, or not for this model.", error))
}

fn response(meaning: &str, schema: &str) -> ResponseBuilder {
    ResponseBuilder::new().description(meaning).content(JSON, content(schema))
}

fn content(schema: &str) -> Content {
    Content::new(Some(Ref::from_schema_name(schema)))
}
