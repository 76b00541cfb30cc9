# A LiteLLM proxy's config, for the scripted providers.
credential_list:
  - credential_name: claude
    credential_values:
      api_base: os.environ/ANTHROPIC_URL
      api_key: os.environ/KEY

model_list:
  - model_name: smart
    litellm_params: &openai
      model: openai/gpt-4o
      api_base: os.environ/OPENAI_URL
      api_key: os.environ/KEY
      weight: 3
      extra_headers: { X-Cost-Center: search }
  - model_name: smart
    litellm_params:
      <<: *openai
      model: openai/gpt-5-mini
      weight: 1
  - model_name: sonnet
    litellm_params:
      model: anthropic/claude-sonnet-5-5
      litellm_credential_name: claude
    model_info:
      input_cost_per_token: 1e-3
      output_cost_per_token: 0.002
  - model_name: gemini/*
    litellm_params:
      model: gemini/*
      api_base: os.environ/GEMINI_URL

router_settings:
  num_retries: 0
  model_group_alias: { best: sonnet }
  fallbacks: [{ smart: [sonnet] }]

litellm_settings:
  drop_params: True
  max_budget: 0.05
  budget_duration: 30d

general_settings:
  master_key: os.environ/MASTER_KEY
