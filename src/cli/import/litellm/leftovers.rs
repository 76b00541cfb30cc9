//! Lists the settings that nothing took. One that is not known to be harmless counts as a risk.

use super::notes::Notes;
use super::section::Section;
use crate::wildcard;

/// Patterns of names, and what to say. The first that matches applies.
#[rustfmt::skip]
const HARMLESS: &[(&str, &str)] = &[
    ("drop_params|modify_params|allowed_openai_params", "requests are fitted to each model without it"),
    ("set_verbose|json_logs|*log_level*|detailed_debug", "use `serve -v`, or [extensions.logging]"),
    ("turn_off_message_logging|redact_*|store_prompts_in_spend_logs", "prompts and replies are never logged"),
    ("cooldown_time|allowed_fails*|disable_cooldowns", "a deployment that fails cools down for 10 s, doubling up to 5 minutes"),
    ("*health_check*", "health is judged by real requests"),
    ("context_window_fallbacks|content_policy_fallbacks", "such a refusal goes to the client"),
    ("stream_timeout", "`timeout` covers a stream's first event, and `stream_idle_timeout` the rest"),
    ("ssl_verify|ssl_certificate|ssl_security_level", "certificates are always checked: name your own issuer in SSL_CERT_FILE"),
    ("tenant_id|client_id|client_secret|azure_scope|azure_username|azure_password|enable_azure_ad_token_refresh", "get an Entra token with `api_key_command`"),
    ("temperature|top_p|top_k|seed|*_penalty|voice|user", "a deployment has no defaults for requests: send it from the client"),
    ("database_connection_*|proxy_batch_write_at|telemetry|store_model_in_db", "not needed"),
    ("alerting_*|alert_types|alert_to_webhook_url", "alerts are about budgets and providers, and go to one webhook"),
    ("otel|callback_settings", "traces are set up by the OTEL_* variables"),
    ("id|version|description|metadata|created_*|updated_*|litellm_provider|supports_*|supported_endpoints|max_input_tokens", "CrabTalk has its own catalogue of models"),
    ("mcp_servers|mcp_aliases|search_tools|vector_store_registry|prompts|*_directory|files_settings|finetune_settings|assistant_settings|pass_through_endpoints|custom_provider_map|agent_list", "the gateway has no such feature"),
    ("forward_client_headers*|forward_openai_org_id|return_response_headers", "only a fixed few of a client's headers go on to a provider"),
    ("routing_strategy_args|*affinity*", "a conversation stays with its deployment without it"),
];

#[rustfmt::skip]
const RISKS: &[(&str, &str)] = &[
    ("*guardrail*|polic*|*safety*|*moderation*|prompt_injection*|banned_*|presidio*", "prompts and replies are not screened"),
    ("*budget*", "this budget is not kept: budgets belong to keys and teams"),
    ("*parallel_requests*|*pm_limit*|priority_reservation*", "this limit is not kept: limits belong to keys and teams"),
    ("max_tokens|max_completion_tokens|max_output_tokens", "replies are not capped unless the client caps them"),
    ("thinking|reasoning_effort|service_tier|cache_control_injection_points", "it is not added to requests, which may change their cost"),
    ("*cost*", "this price is not booked, so budgets may count too little"),
    ("*jwt*|*oauth*|*sso*|custom_auth*|role_permissions|UI_*|ui_*", "only CrabTalk's own keys and admin token sign in"),
    ("allowed_ips|allowed_routes|admin_only_routes|blocked_*|enforce*|reject_*", "this check is not made"),
    ("tags|*tag_filtering*|tag_regex|access_groups|team_*|supported_environments|region_name|allowed_model_region", "any key may reach any deployment, unless its `models` or `providers` say otherwise"),
    ("aws_role_name|aws_session_name|aws_web_identity_token|aws_external_id|aws_sts_endpoint", "no role is assumed, so calls are made as this machine's own identity: name a `profile` that assumes it"),
    ("enable_pre_call_checks|optional_pre_call_checks", "no deployment is skipped for its window, region, rate or budget"),
    ("key_management_*", "secrets come from variables or `api_key_command`, and not from a vault"),
    ("forward_llm_provider_auth_headers", "a client's own key for a provider is not passed on, so the config's key pays"),
    ("additional_drop_params", "these parameters reach the provider"),
    ("redis_*", "gateways share limits only through [storage]"),
    ("mock_*|network_mock", "calls are real, and are billed"),
];

pub fn list(section: Section, notes: &mut Notes) {
    for name in section.names() {
        let find = |table: &[(&str, &'static str)]| {
            let covers =
                |patterns: &str| patterns.split('|').any(|it| wildcard::matches(it, &name));
            table.iter().find(|(patterns, _)| covers(patterns)).map(|(_, note)| *note)
        };
        match (find(HARMLESS), find(RISKS)) {
            (Some(note), _) => notes.left_out.add(section.place(&name), note),
            (None, Some(note)) => notes.risks.add(section.place(&name), note),
            (None, None) => {
                let note = "left out, as it or its value is not understood: check that nothing relies on it";
                notes.risks.add(section.place(&name), note);
            }
        }
    }
}
