"""Records the runs of the Agents SDK. Importing anything here imports the SDK."""
