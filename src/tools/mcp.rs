//! The mcp tools.
