"""The outcomes of one file's tests on one platform, written as they come so that a crash loses none."""

import json
import time


class Journal:
    """A line of JSON for each event. A test's last one counts: started, passed, skipped, failed, crashed, timed out."""

    def __init__(self, path):
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def record(self, test, outcome, message=""):
        with self.path.open("a") as file:
            file.write(json.dumps([test, outcome, message]) + "\n")

    def outcomes(self):
        """Each test's outcome and message."""
        events = map(json.loads, self.path.read_text().splitlines())
        return {test: (outcome, message) for test, outcome, message in events}

    def forget(self, should_forget):
        kept = [[test, *rest] for test, rest in self.outcomes().items() if not should_forget(test, rest[0])]
        self.path.write_text("".join(json.dumps(event) + "\n" for event in kept))

    def close_unfinished(self, status, timeout):
        """Blames the test that was running when its process ended, and says whether there was one."""
        unfinished = [test for test, (outcome, _) in self.outcomes().items() if outcome == "started"]
        outcome = "timed out" if time.time() - self.path.stat().st_mtime >= timeout else "crashed"
        for test in unfinished:
            self.record(test, outcome, f"the process ended with the status {status}")
        return bool(unfinished)
