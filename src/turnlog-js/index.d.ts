import type {
  AgentInputItem,
  OpenAIResponsesCompactionArgs,
  RequestUsage,
  SessionHistoryTransactionArgs,
} from "@openai/agents";

export interface Summary {
  items: AgentInputItem[];
  /** What making the summary cost. The runner adds it to the run's usage. */
  usage?: Partial<Pick<RequestUsage, "inputTokens" | "outputTokens" | "totalTokens" | "inputTokensDetails" | "outputTokensDetails">>;
}

export interface TurnlogSessionOptions {
  /** Where `turnlog serve` listens. */
  url: string;
  token: string;
  sessionId: string;
  /** On a server of many tenants, unless the token is bound to one. */
  tenant?: string;
  /**
   * Every call fails if the session is someone else's. With null or undefined, it fails if the session has any subject.
   * Only leaving the key out opens anyone's session.
   */
  subject?: string | null | undefined;
  /** Recorded with each write, after the token's name. */
  actor?: string;
  compactor?: (items: AgentInputItem[]) => Summary | Promise<Summary>;
  /** How many items, user messages and compactions aside, make compaction due. Default: 10. */
  trigger?: number | ((items: AgentInputItem[]) => boolean);
  /** How often a request is repeated after a network fault or a 502, 503 or 504. Default: 4. */
  retries?: number;
  /** For each attempt. Default: 60,000. */
  timeoutMs?: number;
  fetch?: typeof fetch;
}

export interface Entry {
  /** The item's number in its session, for good. */
  id: number;
  position: number;
  item: AgentInputItem;
  /** These three are of the event that stored it. Times are RFC 3339. */
  version: number;
  time: string;
  actor: string | null;
  /** When and by whom it was first said, if it was imported or forked. */
  originalTime: string | null;
  originalActor: string | null;
  summary: boolean;
  redacted: boolean;
}

export interface Annotation {
  /** The item that it is on. */
  id: number;
  name: string;
  value: string | number | boolean;
  comment: string | null;
  /** These three are of its own event. */
  version: number;
  time: string;
  actor: string | null;
  /** Its actor has given the item no later annotation of this name. */
  latest: boolean;
  redacted: boolean;
}

export interface Description {
  /** Null or undefined is a TypeError. Leave the key out to keep the subject as it is. */
  subject?: string;
  /** Replaces all of the metadata. */
  metadata?: Record<string, unknown>;
  /** Sets these keys, and leaves the others. */
  update?: Record<string, unknown>;
  remove?: string[];
  reason?: string;
}

export class TurnlogError extends Error {
  /** Stable, such as "conflict", "erased" or "unavailable". */
  readonly code: string;
  /** 0 if no answer came, or no request was made. */
  readonly status: number;
}

export class TurnlogSession {
  constructor(options: TurnlogSessionOptions);
  getSessionId(): Promise<string>;
  /** Skips the `offset` newest items and gives the `limit` before them, oldest first. */
  getItems(limit?: number, offset?: number): Promise<AgentInputItem[]>;
  /** The runner calls it. It turns an assistant's string content, as redaction can leave, into a part. */
  prepareHistoryItemForModelInput(item: AgentInputItem): AgentInputItem;
  addItems(items: AgentInputItem[]): Promise<void>;
  popItem(): Promise<AgentInputItem | undefined>;
  clearSession(): Promise<void>;
  /** As `getItems`, with each summary replaced by what it covered. `at` is a version or a time. */
  transcript(limit?: number, offset?: number, options?: { at?: number | Date }): Promise<Entry[]>;
  /** Cuts back to before an entry of the transcript, or with `keep` to just after it. Gives the version. */
  rewind(id: number, options?: { keep?: boolean; reason?: string; expectedVersion?: number }): Promise<number>;
  /** Gives the version. */
  describe(description: Description): Promise<number>;
  /** Attaches feedback, a score or a note to an entry of the transcript. Gives the version. */
  annotate(id: number, name: string, value: string | number | boolean, options?: { comment?: string; actor?: string }): Promise<number>;
  /** Oldest first. They include the notes of staff. */
  annotations(): Promise<Annotation[]>;
  replaceHistoryWithCompaction(items: AgentInputItem[]): Promise<void>;
  applyHistoryTransaction(args: SessionHistoryTransactionArgs): Promise<void>;
  runCompaction(args?: OpenAIResponsesCompactionArgs): Promise<{ usage: RequestUsage } | null>;
}
