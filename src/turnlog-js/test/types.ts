import type {
  OpenAIResponsesCompactionAwareSession,
  SessionHistoryTransactionAwareSession,
} from "@openai/agents";
import { TurnlogSession } from "turnlog";

export const session: OpenAIResponsesCompactionAwareSession & SessionHistoryTransactionAwareSession =
  new TurnlogSession({ url: "", token: "", sessionId: "", compactor: (items) => ({ items }) });

new TurnlogSession({ url: "", token: "", sessionId: "", subject: null });

// @ts-expect-error A session needs an id.
new TurnlogSession({ url: "", token: "" });
