"""The gateway, between the official SDKs and scripted providers."""
