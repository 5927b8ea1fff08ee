"""stoker fetch."""

import os
from argparse import Namespace

from stoker.cli.commands.naming import job_id
from stoker.cli.streams import note, say_json
from stoker.client.discovery import connect
from stoker.client.fetching import fetch_files
from stoker.model.words import count


def fetch(args: Namespace) -> int:
    connection = connect(note)
    job = job_id(connection, args.id)
    folder = args.to or f"job-{job}"
    files, source = fetch_files(connection, job, folder)
    if args.json:
        say_json({"id": job, "folder": os.path.abspath(folder), "files": files, "source": source})
    else:
        place = "this folder" if os.path.samefile(folder, ".") else folder
        place += "/" if place.endswith(".") else ""
        note(f"Fetched {count(files, 'file')} of job {job} from the {source} into {place}.")
    return 0
