"""The dashboard, as a person uses it in Chromium."""
