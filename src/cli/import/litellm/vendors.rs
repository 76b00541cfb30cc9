//! The prefixes of LiteLLM's model names, and where it sends each unless told otherwise.

use crate::config::ProviderKind::{
    self, Anthropic, Azure, Bedrock, Google, Ollama, Openai, Vertex,
};

pub struct Vendor {
    prefixes: &'static [&'static str],
    /// Our name for it: a preset's, if there is one.
    pub name: &'static str,
    pub kind: ProviderKind,
    /// Empty where there is no usual one.
    pub url: &'static str,
    pub url_variables: &'static [&'static str],
    pub key_variables: &'static [&'static str],
}

const fn vendor(
    prefixes: &'static [&'static str],
    name: &'static str,
    kind: ProviderKind,
    url: &'static str,
    url_variables: &'static [&'static str],
    key_variables: &'static [&'static str],
) -> Vendor {
    Vendor { prefixes, name, kind, url, url_variables, key_variables }
}

#[rustfmt::skip]
const ALL: &[Vendor] = &[
    vendor(&["openai", "custom_openai"], "openai", Openai, "https://api.openai.com/v1", &["OPENAI_BASE_URL", "OPENAI_API_BASE"], &["OPENAI_API_KEY"]),
    vendor(&["anthropic"], "anthropic", Anthropic, "https://api.anthropic.com", &["ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"], &["ANTHROPIC_API_KEY"]),
    vendor(&["gemini"], "google", Google, "https://generativelanguage.googleapis.com", &["GEMINI_API_BASE"], &["GEMINI_API_KEY", "GOOGLE_API_KEY"]),
    vendor(&["azure"], "azure", Azure, "", &["AZURE_API_BASE"], &["AZURE_API_KEY", "AZURE_OPENAI_API_KEY", "AZURE_AD_TOKEN"]),
    vendor(&["azure_ai"], "foundry", Azure, "", &["AZURE_AI_API_BASE"], &["AZURE_AI_API_KEY"]),
    vendor(&["bedrock", "bedrock_converse"], "bedrock", Bedrock, "", &[], &[]),
    vendor(&["vertex_ai", "vertex_ai_beta"], "vertex", Vertex, "", &[], &[]),
    vendor(&["ollama", "ollama_chat"], "ollama", Ollama, "http://localhost:11434", &["OLLAMA_API_BASE"], &[]),
    vendor(&["hosted_vllm"], "vllm", Openai, "", &["HOSTED_VLLM_API_BASE"], &["HOSTED_VLLM_API_KEY"]),
    vendor(&["lm_studio"], "lmstudio", Openai, "http://localhost:1234/v1", &["LM_STUDIO_API_BASE"], &["LM_STUDIO_API_KEY"]),
    vendor(&["llamafile"], "llamafile", Openai, "http://127.0.0.1:8080/v1", &["LLAMAFILE_API_BASE"], &[]),
    vendor(&["litellm_proxy"], "litellm", Openai, "", &["LITELLM_PROXY_API_BASE"], &["LITELLM_PROXY_API_KEY"]),
    vendor(&["openai_like"], "compatible", Openai, "", &["OPENAI_LIKE_API_BASE"], &["OPENAI_LIKE_API_KEY"]),
    vendor(&["openrouter"], "openrouter", Openai, "https://openrouter.ai/api/v1", &["OPENROUTER_API_BASE"], &["OPENROUTER_API_KEY"]),
    vendor(&["deepseek"], "deepseek", Openai, "https://api.deepseek.com/v1", &["DEEPSEEK_API_BASE"], &["DEEPSEEK_API_KEY"]),
    vendor(&["groq"], "groq", Openai, "https://api.groq.com/openai/v1", &["GROQ_API_BASE"], &["GROQ_API_KEY"]),
    vendor(&["xai"], "xai", Openai, "https://api.x.ai/v1", &["XAI_API_BASE"], &["XAI_API_KEY"]),
    vendor(&["mistral"], "mistral", Openai, "https://api.mistral.ai/v1", &["MISTRAL_API_BASE"], &["MISTRAL_API_KEY"]),
    vendor(&["dashscope"], "dashscope", Openai, "https://dashscope.aliyuncs.com/compatible-mode/v1", &["DASHSCOPE_API_BASE"], &["DASHSCOPE_API_KEY"]),
    vendor(&["moonshot"], "moonshot", Openai, "https://api.moonshot.ai/v1", &["MOONSHOT_API_BASE"], &["MOONSHOT_API_KEY"]),
    vendor(&["together_ai"], "together", Openai, "https://api.together.xyz/v1", &["TOGETHER_AI_API_BASE"], &["TOGETHERAI_API_KEY", "TOGETHER_API_KEY", "TOGETHER_AI_API_KEY"]),
    vendor(&["nvidia_nim"], "nvidia", Openai, "https://integrate.api.nvidia.com/v1", &["NVIDIA_NIM_API_BASE"], &["NVIDIA_NIM_API_KEY"]),
    vendor(&["fireworks_ai"], "fireworks", Openai, "https://api.fireworks.ai/inference/v1", &["FIREWORKS_API_BASE"], &["FIREWORKS_AI_API_KEY", "FIREWORKS_API_KEY"]),
    vendor(&["cerebras"], "cerebras", Openai, "https://api.cerebras.ai/v1", &["CEREBRAS_API_BASE"], &["CEREBRAS_API_KEY"]),
    vendor(&["sambanova"], "sambanova", Openai, "https://api.sambanova.ai/v1", &["SAMBANOVA_API_BASE"], &["SAMBANOVA_API_KEY"]),
    vendor(&["deepinfra"], "deepinfra", Openai, "https://api.deepinfra.com/v1/openai", &["DEEPINFRA_API_BASE"], &["DEEPINFRA_API_KEY"]),
    vendor(&["perplexity"], "perplexity", Openai, "https://api.perplexity.ai", &["PERPLEXITY_API_BASE"], &["PERPLEXITYAI_API_KEY", "PERPLEXITY_API_KEY"]),
    vendor(&["minimax"], "minimax", Openai, "https://api.minimax.io/v1", &["MINIMAX_API_BASE"], &["MINIMAX_API_KEY"]),
    vendor(&["zai"], "zai", Openai, "https://api.z.ai/api/paas/v4", &["ZAI_API_BASE"], &["ZAI_API_KEY"]),
    vendor(&["nebius"], "nebius", Openai, "https://api.studio.nebius.ai/v1", &["NEBIUS_API_BASE"], &["NEBIUS_API_KEY"]),
    vendor(&["novita"], "novita", Openai, "https://api.novita.ai/v3/openai", &["NOVITA_API_BASE"], &["NOVITA_API_KEY"]),
    vendor(&["hyperbolic"], "hyperbolic", Openai, "https://api.hyperbolic.xyz/v1", &["HYPERBOLIC_API_BASE"], &["HYPERBOLIC_API_KEY"]),
    vendor(&["nscale"], "nscale", Openai, "https://inference.api.nscale.com/v1", &["NSCALE_API_BASE"], &["NSCALE_API_KEY"]),
    vendor(&["lambda_ai"], "lambda", Openai, "https://api.lambda.ai/v1", &["LAMBDA_API_BASE"], &["LAMBDA_API_KEY"]),
    vendor(&["vercel_ai_gateway"], "vercel", Openai, "https://ai-gateway.vercel.sh/v1", &["VERCEL_AI_GATEWAY_API_BASE"], &["VERCEL_AI_GATEWAY_API_KEY"]),
    vendor(&["volcengine"], "volcengine", Openai, "https://ark.cn-beijing.volces.com/api/v3", &["VOLCENGINE_API_BASE"], &["VOLCENGINE_API_KEY"]),
    vendor(&["meta_llama"], "meta", Openai, "https://api.llama.com/compat/v1", &["LLAMA_API_BASE"], &["LLAMA_API_KEY"]),
];

pub fn with_prefix(prefix: &str) -> Option<&'static Vendor> {
    ALL.iter().find(|vendor| vendor.prefixes.contains(&prefix))
}

/// The prefix that LiteLLM assumes for a model that has none.
pub fn implied_prefix(model: &str) -> Option<&'static str> {
    #[rustfmt::skip]
    const IMPLIED: [(&str, &str); 4] = [
        ("gpt-*|o1*|o3*|o4*|chatgpt-*|ft:*|text-embedding-3*|text-embedding-ada*|dall-e-*|whisper-*|tts-*", "openai"),
        ("claude-*", "anthropic"),
        ("gemini-*", "vertex_ai"),
        ("*anthropic.claude*|*amazon.nova*|*meta.llama*", "bedrock"),
    ];
    let covers = |patterns: &str| patterns.split('|').any(|it| crate::wildcard::matches(it, model));
    IMPLIED.into_iter().find(|(patterns, _)| covers(patterns)).map(|(_, prefix)| prefix)
}
