"""The log example's report by a plain ``for`` loop, to time it against. It imports no trio."""

import json
import re
import sys
from collections import Counter

LOG_LINE = re.compile(
    r"[ \t\ufeff\0]*+(?:[^ ,]++ (?=[^-\s]\S*+ - [^\[]))?(\S++)[^\[]++\[[^]]*+\]\s++"
    r'" *+(?:[^ "\\]++|\\.)*+ *+((?:[^ ?"\\]++|\\.)*+)(?:[^"\\]++|\\.)*+"'
    r"\s++([0-9]{3})\s++([0-9]{1,19}|-)(?!\S)"
)


def report(path):
    clients, statuses, paths = set(), {}, {}
    total = malformed = 0
    with open(path, encoding="utf-8-sig", errors="backslashreplace") as file:
        for line in file:
            if match := LOG_LINE.match(line):
                client, page, status, size = match.groups()
                page = page or "-"
                clients.add(client)
                statuses[status] = statuses.get(status, 0) + 1
                paths[page] = paths.get(page, 0) + 1
                total += 0 if size == "-" else int(size)
            elif line.strip():
                malformed += 1
    return {
        "requests": sum(statuses.values()),
        "bytes": total,
        "clients": len(clients),
        "statuses": dict(sorted(statuses.items())),
        "top_paths": Counter(paths).most_common(10),
        "malformed": malformed,
    }


if __name__ == "__main__":
    print(json.dumps(report(sys.argv[1]), indent=2))
