"""All that knows the OpenAI Agents SDK. It is imported only when it is needed."""
