"""Speed and memory, measured beside the tools that researchers use today."""
