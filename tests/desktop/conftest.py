def pytest_terminal_summary(terminalreporter):
    """Prints the counts that the tests have recorded."""
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    for line in sorted(value for one in reports for name, value in one.user_properties if name == "counts"):
        terminalreporter.write_line(line)
