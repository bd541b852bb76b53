"""An encrypted, event-sourced session store for LLM agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from turnlog.adapters.openai.compactors import Compactor, OpenAICompactor
from turnlog.api.model_call import ModelCall
from turnlog.api.recording import (
    RecordedCall,
    RecordedTool,
    Recording,
    async_http_client,
    http_client,
)
from turnlog.api.runner import Runner
from turnlog.api.session import Session, SyncSession
from turnlog.api.store import AsyncStore, Store
from turnlog.api.tenants import Tenants
from turnlog.errors import (
    ClosedError,
    ConflictError,
    ErasedError,
    FormatError,
    HoldError,
    IncompleteError,
    InvalidItemError,
    NoSessionError,
    NoTenantError,
    ReadOnlyError,
    SubjectError,
    TamperError,
    TurnlogError,
    UnavailableError,
    UnsupportedSdkError,
    WrongKeyError,
)
from turnlog.items.api_keys import mask_api_keys
from turnlog.items.cards import mask_cards
from turnlog.items.emails import mask_emails
from turnlog.items.ibans import mask_ibans
from turnlog.keys.master import generate_key
from turnlog.keys.providers import AwsKmsKey, KeyProvider, VaultKey
from turnlog.results import (
    Annotation,
    Attestation,
    AuditEvent,
    BadRow,
    Basis,
    Branch,
    BundleReport,
    Change,
    Copied,
    Covered,
    Destroyed,
    Diff,
    Entry,
    Erased,
    Erasure,
    ErasureRecord,
    Erasures,
    Event,
    Evidence,
    Exported,
    Finding,
    Hold,
    Imported,
    ImportNotice,
    Kept,
    Match,
    PendingApproval,
    PendingCall,
    PolicyChange,
    Problem,
    Rebuilt,
    Redacted,
    Redaction,
    Repeated,
    Report,
    Restored,
    Rotation,
    Run,
    RunInfo,
    Scrubbed,
    SessionInfo,
    Status,
    Step,
    StoredPolicy,
    StoreRedaction,
    Total,
    Upgrade,
    Upkept,
    Usage,
    Witnessed,
)
from turnlog.storage.setup_sql import schema_sql

# No session needs these, so each is imported at its first use.
_MODULE_OF = {
    "verify_bundle": "turnlog.proof.bundle_check",
    "verify_log": "turnlog.proof.verify_log",
    "verify_statement": "turnlog.compliance.destroy",
}

if TYPE_CHECKING:
    from turnlog.compliance.destroy import verify_statement
    from turnlog.proof.bundle_check import verify_bundle
    from turnlog.proof.verify_log import verify_log
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'turnlog' has no attribute {name!r}")
        return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "Annotation",
    "AsyncStore",
    "Attestation",
    "AuditEvent",
    "AwsKmsKey",
    "BadRow",
    "Basis",
    "Branch",
    "BundleReport",
    "Change",
    "ClosedError",
    "Compactor",
    "ConflictError",
    "Copied",
    "Covered",
    "Destroyed",
    "Diff",
    "Entry",
    "Erased",
    "ErasedError",
    "Erasure",
    "ErasureRecord",
    "Erasures",
    "Event",
    "Evidence",
    "Exported",
    "Finding",
    "FormatError",
    "Hold",
    "HoldError",
    "ImportNotice",
    "Imported",
    "IncompleteError",
    "InvalidItemError",
    "Kept",
    "KeyProvider",
    "Match",
    "ModelCall",
    "NoSessionError",
    "NoTenantError",
    "OpenAICompactor",
    "PendingApproval",
    "PendingCall",
    "PolicyChange",
    "Problem",
    "ReadOnlyError",
    "Rebuilt",
    "RecordedCall",
    "RecordedTool",
    "Recording",
    "Redacted",
    "Redaction",
    "Repeated",
    "Report",
    "Restored",
    "Rotation",
    "Run",
    "RunInfo",
    "Runner",
    "Scrubbed",
    "Session",
    "SessionInfo",
    "Status",
    "Step",
    "Store",
    "StoreRedaction",
    "StoredPolicy",
    "SubjectError",
    "SyncSession",
    "TamperError",
    "Tenants",
    "Total",
    "TurnlogError",
    "UnavailableError",
    "UnsupportedSdkError",
    "Upgrade",
    "Upkept",
    "Usage",
    "VaultKey",
    "Witnessed",
    "WrongKeyError",
    "async_http_client",
    "generate_key",
    "http_client",
    "mask_api_keys",
    "mask_cards",
    "mask_emails",
    "mask_ibans",
    "schema_sql",
    "verify_bundle",
    "verify_log",
    "verify_statement",
]
