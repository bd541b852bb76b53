"""What all commands share: options, opening the store, asking first, and exit codes."""

import getpass
import io
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import click

from turnlog import (
    FormatError,
    Problem,
    Store,
    SyncSession,
    TamperError,
    Tenants,
    TurnlogError,
    WrongKeyError,
)
from turnlog.api import serving
from turnlog.cli import output
from turnlog.format.versions import STORE_FORMAT

FAILED, USAGE, TAMPERED, WRONG_KEY = 1, 2, 3, 4

Decorator = Callable[[Any], Any]

STORE_OPTIONS = [
    click.option("--db", metavar="PATH|URL", help="The database. Default: TURNLOG_DB."),
    click.option(
        "--key-file",
        metavar="FILE",
        multiple=True,
        help="A file that holds the key; repeat it, newest first. "
        "Default: TURNLOG_KEY or TURNLOG_KEY_FILE.",
    ),
    click.option(
        "--tenant",
        metavar="NAME",
        help="The tenant in that database or folder. Default: TURNLOG_TENANT.",
    ),
    click.option(
        "--anchor",
        metavar="FOLDER|URL",
        help="The anchor: a folder, an s3:// prefix, or `none`. A command that writes has the "
        "store remember it. Default: TURNLOG_ANCHOR.",
    ),
    click.option("--read-only", is_flag=True, help="Change nothing, and so record no read."),
]
JSON_OPTION = click.option("--json", is_flag=True, help="Print JSON, one value a line.")
_ACTOR = click.option("--actor", help="Who is doing this. Default: your user name.")
_RECORDING = [_ACTOR, click.option("--reason", help="Why, for the log.")]
_READING = [_ACTOR, click.option("--reason", help="Why you read this, for the record.")]
_DESTROYING = [
    _ACTOR,
    click.option("--reason", help="Why, for the log. Required, except with --dry-run."),
    click.option("--dry-run", is_flag=True, help="Only show what would be destroyed."),
    click.option("--yes", "-y", is_flag=True, help="Do not ask."),
]
_SHARED = (
    "db",
    "key_file",
    "tenant",
    "anchor",
    "read_only",
    "json",
    "actor",
    "reason",
    "dry_run",
    "yes",
)
# These write, although they record no actor.
_WRITING = "init", "seal", "rebuild", "serve", "upkeep"


class Context:
    def __init__(self, options: dict[str, Any], reads: bool, writes: bool, destroys: bool) -> None:
        self._options, self._reads, self._destroys = options, reads, destroys
        self.writes = writes  # Only a command that writes may migrate the store.
        self.read_only = bool(options.get("read_only"))
        self.json = bool(options.get("json"))
        self._before_destroying: Callable[[], None] = lambda: None

    @property
    def database(self) -> str:
        if database := self._options.get("db") or os.environ.get("TURNLOG_DB"):
            return str(database)
        raise click.UsageError("Name the database with --db or TURNLOG_DB.")

    @property
    def tenant(self) -> str | None:
        given = self._options.get("tenant")
        return os.environ.get("TURNLOG_TENANT") if given is None else str(given)

    @property
    def anchor(self) -> str | None:
        """Only a command that writes makes the anchor that it is given the store's."""
        given: str | None = self._options.get("anchor")
        return given if self.writes else serving.only_consulted(given)

    @property
    def keys(self) -> list[Any] | None:
        return serving.read_keys(*self._options["key_file"])

    @property
    def who(self) -> dict[str, Any]:
        actor = self._options.get("actor")
        return {"actor": actor or _user(), "reason": self._options.get("reason")}

    @property
    def reader(self) -> dict[str, Any]:
        """What puts a read on record."""
        return {"actor": self.who["actor"], "purpose": self.who["reason"] or ""}

    def store(
        self,
        *,
        create: bool = False,
        about: str | None = None,
        opener: type[Store] = Store,
        **options: Any,
    ) -> Store:
        """Opens the store until the command ends, and says so if nobody is the subject `about`."""
        options = {"read_only": self.read_only, "anchor": self.anchor, **options, "create": False}
        options.setdefault("upkeep", False)  # A command only seals what it wrote.
        is_old = serving.is_old_file(self.database, self.tenant)
        if waits := is_old and self.writes and self._destroys:
            opener = serving.StoreAsFound
        opening = partial(opener, self.database, key=self.keys, tenant=self.tenant)
        if is_old and not self.writes:
            options["read_only"] = True
            output.note(
                "The store is in an older format, so this reads a private copy and records "
                "nothing. It cannot seal either, so the feed and evidence lack unsealed events. "
                "`turnlog upgrade` migrates a live store."
            )
        try:
            store = opening(**options)
        except FormatError:
            if self.tenant is None and serving.holds_tenants(self.database):
                takes_all = "all_tenants" in click.get_current_context().params
                other = ", or give --all-tenants" if takes_all else ""
                raise ValueError(f"This holds tenants. Name one with --tenant{other}.") from None
            if not create:
                raise
            options["create"] = True
            store = opening(**options)
        serving.seal_at_close(store)
        if is_old and opener is Store and not options["read_only"] and store.format == STORE_FORMAT:
            output.note(f"The store was migrated to format {STORE_FORMAT} as it was opened.")
        if waits:  # A mistyped or declined command must leave an old file as it is.
            self._before_destroying = serving.read_a_copy_until_migrated(store)
        if self._destroys and not self._options["dry_run"]:
            serving.count_previews_as_attempts(store)
        click.get_current_context().call_on_close(partial(self._say_what_happened, store))
        click.get_current_context().with_resource(store)
        if hidden := serving.what_a_restore_hides(store):
            output.note(hidden)
        if about and not serving.has_sessions(store, about):
            output.note(
                f"No session has the subject {about!r}. Check its spelling, capitals and spaces. "
                "`turnlog erasures` finds sessions that were erased."
            )
        return store

    def say_what_is_left_out(self, store: Store, subject: str | None, how: str) -> bool:
        """Names the sessions that are in no list but still hold content. True if there are any."""
        left_out = serving.unlisted_sessions(store, subject)
        for brief in left_out:
            name = output.session_name(brief.get("id"), brief["uid"])
            cause = "quarantined" if "quarantine" in brief else "damaged. Run `turnlog verify`"
            output.note(f"{name} {how}, because it is {cause}.")
        return bool(left_out)

    def tenants(self, **options: Any) -> Tenants:
        if self.read_only:
            raise click.UsageError("--read-only does not go with this command.")
        options.setdefault("upkeep", False)
        opened = Tenants(self.database, key=self.keys, **{"anchor": self.anchor, **options})
        serving.seal_at_close(opened)
        return click.get_current_context().with_resource(opened)

    def each_tenant(self, *, read_only: bool) -> list[tuple[str, Callable[[], Store]]]:
        """Returns each tenant's name, with what opens it in the format that it has."""
        if self.tenant is not None:
            raise click.UsageError("--all-tenants takes no --tenant.")
        if not (names := serving.tenant_names(self.database)):
            raise ValueError("This holds no tenants. Check --db, or leave --all-tenants out.")
        options = {"key": self.keys, "anchor": self.anchor, "read_only": read_only}
        opening = partial(serving.StoreAsFound, self.database, **options)
        return [(name, partial(opening, tenant=name)) for name in names]

    def _say_what_happened(self, store: Store) -> None:
        for news in serving.news_of_the_anchor(store) if self.writes else ():
            output.note(in_command_terms(news))
        if serving.has_unrecorded_reads(store) or (self._reads and self.read_only):
            output.note("The store is read-only, so nothing was recorded of this read.")

    def session(self, session_id: str, store: Store | None = None) -> SyncSession:
        on_record = self.reader if self._reads else {}
        session = (store or self.store()).session(session_id, **on_record).sync
        if session.info() is None:
            raise ValueError(f"There is no session {session_id!r}. `turnlog ls` lists them.")
        return session

    def done(self, result: Any, *lines: str) -> None:
        with output.if_anyone_reads(sys.stdout):
            if self.json:
                return output.as_json(result)
            for line in lines:
                output.say(output.styled(line))

    def destroy(
        self, act: Callable[[bool], Any], describe: Callable[[Any], tuple[bool, list[str]]]
    ) -> Any:
        """Shows a dry run, asks, and acts. `describe` says if there is anything to do, and what."""
        dry_run = self._options["dry_run"]
        if not dry_run and not (self._options["reason"] or "").strip():
            raise click.UsageError("This destroys data for good, so it needs --reason.")
        result = act(True)
        anything, lines = describe(result)
        if anything and not dry_run:
            if not self._options["yes"]:
                for line in lines:
                    output.note(line)
                if not click.confirm("This cannot be undone. Go on?", err=True):
                    raise click.Abort
            self._before_destroying()
            result = act(False)
            _, lines = describe(result)
        self.done(result, *lines)
        return result


def command(
    name: str | None = None,
    *,
    store: bool = True,
    reads: bool = False,
    records: bool = False,
    destroys: bool = False,
) -> Decorator:
    """The function gets a Context in place of the shared options."""
    own = _DESTROYING if destroys else _RECORDING if records else _READING if reads else []
    shared = [*own, JSON_OPTION]

    def decorate(function: Any) -> click.Command:
        @wraps(function)
        def run(**options: Any) -> None:
            before_name = click.get_current_context().find_root().params
            own = {key: options.pop(key, None) for key in _SHARED}
            # An empty --tenant is an error, and must not stand for the lone store.
            given = {k: v if v or v == "" else before_name.get(k) for k, v in own.items()}
            given["key_file"] = given["key_file"] or ()
            writes = records or (destroys and not given["dry_run"]) or made.name in _WRITING
            if made.name == "retention" and options["minimum"] is None:
                writes = False
            function(Context(given, reads, writes, destroys), **options)

        made = click.command(name, short_help=function.__doc__.partition("\n")[0])(run)
        for option in shared + (STORE_OPTIONS if store else []):
            option(made)
        return made

    return decorate


class Program(click.Group):
    """Turns a user's mistake into one line and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        logging.getLogger("turnlog").addHandler(logging.NullHandler())
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with output.if_anyone_reads(sys.stdout):
                super().invoke(ctx)
        except (TurnlogError, ValueError, OSError) as error:
            output.note(f"Error: {in_command_terms(error)}", fg="red")
            codes: dict[type, int] = {TamperError: TAMPERED, WrongKeyError: WRONG_KEY}
            ctx.exit(next((codes[each] for each in codes if isinstance(error, each)), FAILED))


_TRANSLATIONS = {
    'python -c "import turnlog; print(turnlog.generate_key())"': "turnlog keygen",
    "key= (--to-key-file)": "--to-key-file",
    "key=": "--key-file",
    "open it once with create=True": "make one with `turnlog init`",
    "an Entry or a Match": "`turnlog show` or `turnlog grep`",
    "from a Match": "from `turnlog grep`",
    "from runs()": "from `turnlog runs`",
    "backup=True": "--backup",
    "call record_restore()": "run `turnlog record-restore`",
    " `tenants[name]` opens it.": "",
    "force=True": "--force",
    ", TURNLOG_ANCHOR or anchor=": " or TURNLOG_ANCHOR",
    " or anchor=False": "",
    "call Store.reopen() and get a new handle": "run `turnlog reopen`",
    "Store.seal() returned": "`turnlog seal` printed",
    "record_restore() returns": "`turnlog record-restore` prints",
    "Store.verifier_key": "`turnlog verifier-key`",
    "as in SessionInfo.uid": "such as `turnlog verify` and `turnlog ls --json` print",
    "info() names": "`turnlog ls` names",
    "allow has": "--allow has",
    "verify() reports": "`turnlog verify` reports",
}


def in_command_terms(error: Exception | str) -> str:
    message = str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    for in_python, in_a_shell in _TRANSLATIONS.items():
        message = message.replace(in_python, in_a_shell)
    return message


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # a container's user, with no name
        return None


@contextmanager
def past_damage(what: str) -> Iterator[Callable[[Problem], None]]:
    """Gives an `on_problem` that names each session once. If it named any, the exit code is 3."""
    named: set[str | None] = set()

    def on_problem(problem: Problem) -> None:
        if problem.uid not in named:
            named.add(problem.uid)
            output.note(f"{what} may be missing, because of damage in {problem}", fg="red")

    yield on_problem
    if named:
        output.note("Run `turnlog verify` to see what is damaged.")
        raise click.exceptions.Exit(TAMPERED)
