"""stoker fetch."""

import os
from argparse import Namespace
from itertools import chain

from stoker.cli.commands.naming import job_ids, names_several
from stoker.cli.streams import complain, complain_in_json, note, say_json
from stoker.client.connection import Connection
from stoker.client.discovery import connect
from stoker.client.fetching import fetch_files
from stoker.errors import Refused
from stoker.model.words import count


def fetch(args: Namespace) -> int:
    connection = connect(note)
    ids = list(chain(*job_ids(connection, args.ids, args.whole)))
    if not names_several(args):
        fetched = _fetch(connection, ids[0], args.to or f"job-{ids[0]}", args)
        if args.json:
            say_json(fetched)
        return 0
    results, failures = [], 0
    for job in ids:
        try:
            results.append(_fetch(connection, job, os.path.join(args.to or "", f"job-{job}"), args))
        except Refused as error:  # One job with nothing to fetch must not cost the others theirs.
            failures += 1
            complain_in_json(error.kind, str(error)) if args.json else complain(str(error))
    if args.json:
        say_json(results)
    return 1 if failures else 0


def _fetch(connection: Connection, job: int, folder: str, args: Namespace) -> dict[str, object]:
    files, source = fetch_files(connection, job, folder, args.rank)
    if not args.json:
        place = "this folder" if os.path.samefile(folder, ".") else folder
        place += "/" if place.endswith(".") else ""
        note(f"Fetched {count(files, 'file')} of job {job} from the {source} into {place}.")
    return {"id": job, "folder": os.path.abspath(folder), "files": files, "source": source}
