//! Generates the protocol's types, without needing `protoc`, and compiles the faster kernels.

#[cfg(feature = "local")]
mod kernels;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/crabtalk.proto");
    let mut config = prost_build::Config::new();
    // What the commands print with `--json`.
    for listed in [
        "AgentInfo",
        "ConversationInfo",
        "CronInfo",
        "McpInfo",
        "SkillInfo",
        "TaskInfo",
        "TokenUsage",
        "History",
        "HistoryEntry",
        "ToolCallInfo",
        "OutboxItem",
        "Attachment",
    ] {
        config.message_attribute(
            format!(".crabtalk.protocol.{listed}"),
            "#[derive(serde::Serialize)]",
        );
    }
    config.compile_fds(protox::compile(["crabtalk.proto"], ["proto"])?)?;
    #[cfg(feature = "local")]
    kernels::build()?;
    Ok(())
}
