"""Format command results as text (`TextReport`), Markdown and JUnit (from `RunCases`), and show `Progress`."""
