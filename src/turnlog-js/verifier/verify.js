// Verifies Turnlog's evidence with WebCrypto alone. It follows docs/format.md, whose checks it names by number.
//
// This is a plain script and not an ES module, as browsers load no module from file://.
"use strict";

const turnlogVerify = (() => {
  const MiB = 2 ** 20;
  const MAX_NOTE = 200000;
  const END_OF_9999 = 253402300799n;
  const CUT_SHORT = "The file is cut short: it ends in the middle of a line. Get a whole copy.";
  const NO_BUNDLE = "This page has no bundle at its top, as when a browser has saved it or text was put before it. Use the file as it was exported.";
  const SIGNED_SINCE = 3; // Evidence in this format, or with an event in this layout, needs its statement and a signed page.
  const LIMITS = { firstLine: 4 * MiB, line: 192 * MiB, pageLine: 8192, blanks: 100, sessions: 10000 };
  const KINDS = new Set(
    ("add pop clear compact edit revert rewind fork describe redact hold release erase annotate " +
      "run setup call reply step pause resume end state result prune values shared " +
      "late view export refusal hold_subject release_subject join_hold hold_forks release_forks " +
      "retention policy anchor destroy succeed move arrive quarantine reopen restore rotate " +
      "scrub upgrade").split(" "),
  );

  /** The input is malformed or from a newer release, so there is no verdict on it. */
  class Refusal extends Error {}
  class Tampering extends Error {}
  class Mismatch extends Error {}

  const refuse = (message) => { throw new Refusal(message); };
  const tampered = (message) => { throw new Tampering(message); };
  const mismatch = (expected) => { throw new Mismatch(expected); };

  // Bytes

  const encoder = new TextEncoder();
  const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
  const utf8 = (text) => encoder.encode(text);
  const fromHex = (hex) => Uint8Array.from(hex.match(/../g), (pair) => parseInt(pair, 16));
  const toHex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  const same = (a, b) => a.length === b.length && a.every((byte, index) => byte === b[index]);
  const startsWith = (bytes, start) => same(start, bytes.subarray(0, start.length));
  const withoutBom = (bytes) => (startsWith(bytes, [0xef, 0xbb, 0xbf]) ? bytes.subarray(3) : bytes);
  const sha256 = async (...parts) => new Uint8Array(await crypto.subtle.digest("SHA-256", join(parts)));

  function join(parts) {
    const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
    let at = 0;
    for (const part of parts) {
      whole.set(part, at);
      at += part.length;
    }
    return whole;
  }

  function bigEndian(number, size) {
    const bytes = new Uint8Array(size);
    for (let rest = BigInt(number); rest > 0n && size > 0; rest >>= 8n) bytes[--size] = Number(rest & 255n);
    return bytes;
  }

  const unsigned = (bytes) => bytes.reduce((sum, byte) => (sum << 8n) | BigInt(byte), 0n);

  /** Null unless `text` is the one right spelling of some bytes. */
  function fromBase64(text) {
    let binary;
    try {
      binary = atob(text);
    } catch {
      return null;
    }
    if (btoa(binary) !== text) return null;
    const bytes = new Uint8Array(binary.length);
    for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
    return bytes;
  }

  /** Stored JSON as a value. Numbers that JavaScript would refuse or round become strings. */
  function parseStored(json) {
    const quoteOrOddNumber = /"|NaN|-?Infinity|-?\d[\d.eE+-]{15,}/g;
    let [exact, copied] = ["", 0];
    for (let found; (found = quoteOrOddNumber.exec(json)); ) {
      if (found[0] === '"') {
        quoteOrOddNumber.lastIndex = endOfString(json, found.index);
      } else if (!Number.isSafeInteger(Number(found[0]))) {
        exact += `${json.slice(copied, found.index)}"${found[0]}"`;
        copied = quoteOrOddNumber.lastIndex;
      }
    }
    return JSON.parse(exact + json.slice(copied));
  }

  /** Just past the quote that closes the one at `start`. A pattern would run out of stack on a long string. */
  function endOfString(text, start) {
    let end = start + 1;
    while (end < text.length && text[end] !== '"') end += text[end] === "\\" ? 2 : 1;
    return end + 1;
  }

  // Keys and checkpoints

  const tidy = (pasted) => pasted.trim().split(/\r\n?|\n/).map((line) => line.trim().replace(/[ \t\xa0]+/g, " ")).join("\n");

  async function parseKey(pasted, what, algorithm) {
    const text = pasted.length > MAX_NOTE ? "too long" : tidy(pasted);
    const [, name, id, encoded = ""] = /^([^\s+]+)\+([0-9a-fA-F]{8})\+(\S+)$/.exec(text) ?? [];
    const bytes = fromBase64(encoded);
    if (algorithm === 4 && bytes?.length === 1313 && bytes[0] === 6) {
      refuse(`The ${what} is an ML-DSA key (type 6), and this verifier checks only Ed25519 cosignatures. Ask its operator for its Ed25519 key (type 4).`);
    }
    if (bytes?.length >= 33 && bytes[0] !== algorithm) refuse(`The ${what} is a key of another kind. Have the store's and a witness's been swapped?`);
    if (bytes?.length !== 33) refuse(`The ${what} is ${text ? "malformed" : "empty"}. A key is one line like name+1a2b3c4d+AbCd...`);
    if (!startsWith(await sha256(utf8(`${name}\n`), bytes), fromHex(id))) refuse(`The ${what} is mistyped: its parts do not agree.`);
    const key = await crypto.subtle.importKey("raw", bytes.subarray(1), "Ed25519", false, ["verify"]).catch((error) =>
      refuse(`The ${what} cannot be used (${error.message}). This browser may be too old to check Ed25519 signatures.`));
    return { name, id: fromHex(id), encoded, signs: (signature, text) => crypto.subtle.verify("Ed25519", key, signature, utf8(text)) };
  }

  function parseCheckpoint(note, what) {
    const malformed = (why) => refuse(`${what} is malformed: ${why}.`);
    if (note.length > 2 * MAX_NOTE || [...note].length > MAX_NOTE) malformed("it is too long");
    if (/[\0-\t\v-\x1f]|\p{Cs}/u.test(note)) malformed("it holds a control character");
    const [text, signed, ...more] = note.split("\n\n");
    const [origin, size = "", root = ""] = text.split("\n");
    if (!signed?.endsWith("\n") || more.length) malformed("it needs a body, an empty line and signatures");
    if (!origin || !/^(0|[1-9]\d{0,17})$/.test(size) || fromBase64(root)?.length !== 32) {
      malformed("it has to begin with an origin, a size and a root");
    }
    const signatures = signed.slice(0, -1).split("\n").map((line) => {
      const [, name, encoded = ""] = /^\u2014 ([^\p{White_Space}+]+) (\S+)$/u.exec(line) ?? [];
      const bytes = fromBase64(encoded);
      return bytes?.length > 4 ? { name, bytes } : malformed("a line of its signatures cannot be read");
    });
    return { body: `${text}\n`, origin, size: BigInt(size), root: fromBase64(root), signatures };
  }

  const isBy = (key) => ({ name, bytes }) => name === key.name && startsWith(bytes, key.id);
  const signaturesBy = (key, { signatures }) => signatures.filter(isBy(key)).map(({ bytes }) => bytes.subarray(4));

  async function checkSigned(key, checkpoint, what) {
    const signatures = signaturesBy(key, checkpoint);
    if (!signatures.length) tampered(`${what} is not signed by this verifier key. Either the key is the wrong one, or it comes from another store.`);
    for (const signature of signatures) {
      if (!(await key.signs(signature, checkpoint.body))) tampered(`${what} has been changed: its signature is false.`);
    }
  }

  /** Check 5. Returns the time by which a quorum had cosigned, and who they are. */
  async function checkWitnessed(checkpoint, witnesses, quorum) {
    const seen = [];
    for (const key of witnesses) {
      const times = [];
      for (const signature of signaturesBy(key, checkpoint)) {
        const time = unsigned(signature.subarray(0, 8));
        const valid = await key.signs(signature.subarray(8), `cosignature/v1\ntime ${time}\n${checkpoint.body}`);
        if (!valid || time < 1n || time > END_OF_9999) tampered(`The cosignature of the witness ${key.name} is false.`);
        times.push(Number(time));
      }
      if (times.length) seen.push({ name: key.name, time: Math.min(...times) });
    }
    if (seen.length < quorum) tampered(`Only ${seen.length} of your witnesses cosigned the checkpoint, and ${quorum} had to.`);
    const earliest = seen.sort((a, b) => a.time - b.time).slice(0, quorum);
    return { time: earliest.at(-1).time, names: earliest.map(({ name }) => name) };
  }

  // The tree

  const node = (left, right) => sha256([1], left, right);
  const EVENT = utf8("turnlog/1/event\0");
  const PLAINTEXT = utf8("turnlog/1/plaintext");

  function eventHash(storeId, uid, version, header) {
    return sha256(EVENT, ...[storeId, uid, bigEndian(version, 8), header].flatMap((part) => [bigEndian(part.length, 4), part]));
  }

  function leafData(uid, version, hash) {
    return join([uid, bigEndian(version, 8), hash]);
  }

  /** The walk that both proofs of RFC 9162 share. Returns the roots of the tree up to `index`, and of the whole. */
  async function climb(hash, index, last, proof) {
    let [part, whole] = [hash, hash];
    for (const sibling of proof) {
      if (last === 0n || sibling.length !== 32 || hash.length !== 32) return null;
      if (index & 1n || index === last) {
        [part, whole] = [await node(sibling, part), await node(sibling, whole)];
        while (index && !(index & 1n)) [index, last] = [index >> 1n, last >> 1n];
      } else {
        whole = await node(whole, sibling);
      }
      [index, last] = [index >> 1n, last >> 1n];
    }
    return last === 0n ? { part, whole } : null;
  }

  async function includes({ size, root }, position, leaf, proof) {
    if (position < 1n || position > size) return false;
    const roots = await climb(await sha256([0], leaf), position - 1n, size - 1n, proof);
    return roots !== null && same(roots.whole, root);
  }

  async function follows(later, earlier, proof) {
    const [first, ...rest] = earlier.size & (earlier.size - 1n) ? proof : [earlier.root, ...proof];
    let [index, last] = [earlier.size - 1n, later.size - 1n];
    while (index & 1n) [index, last] = [index >> 1n, last >> 1n];
    const roots = proof.length ? await climb(first, index, last, rest) : null;
    return roots !== null && same(roots.part, earlier.root) && same(roots.whole, later.root);
  }

  /** Check 4. */
  async function checkKept(kept, checkpoint, consistency) {
    const forked = "The evidence contradicts the checkpoint that you kept: they are of different histories.";
    const fail = (problem) => tampered(kept.origin === checkpoint.origin ? problem
      : "The checkpoint that you kept is of another origin: the store was restored from a backup between it and this evidence, " +
        "which does not prove that it extends it. If the restore lost events that your checkpoint covers, no export can prove " +
        "that. Otherwise, one that is made with your checkpoint will.");
    if (kept.size > checkpoint.size) fail("The checkpoint that you kept is newer than the evidence. Ask for a new export.");
    if (kept.size === checkpoint.size) return same(kept.root, checkpoint.root) || fail(forked);
    if (kept.size === 0n) return same(kept.root, await sha256()) || fail(forked);
    if (!consistency || BigInt(consistency.size) !== kept.size) {
      fail("The evidence carries no proof that leads from the checkpoint that you kept. Ask for an export that is made with it.");
    }
    return (await follows(checkpoint, kept, consistency.proof)) || fail(forked);
  }

  // Headers

  /** Null if it cannot be read. No list in it can have more members than its session has items. */
  function parseHeader(bytes, itemsBefore) {
    let at = 0;
    const take = (size) => (at + size <= bytes.length ? bytes.subarray(at, (at += size)) : mismatch());
    const tag = () => (at < bytes.length ? bytes[at++] : mismatch());
    const length = (code, widths) => Number(unsigned(take(widths[code] ?? mismatch())));
    const binary = () => take(length(tag() - 0xc4, [1, 2, 4]));
    const boolean = () => [false, true][tag() - 0xc2] ?? mismatch();
    const string = (code = tag()) => take(code >> 5 === 5 ? code & 31 : length(code - 0xd9, [1, 2, 4]));
    const members = (least, most, code = tag()) => {
      const size = code >> 4 === 9 ? code & 15 : length(code - 0xdc, [2, 4]);
      return size >= least && size <= most ? size : mismatch();
    };
    const wide = (code = tag()) => {
      if (code < 0x80 || code >= 0xe0) return BigInt.asIntN(8, BigInt(code));
      const size = [1, 2, 4, 8, 1, 2, 4, 8][code - 0xcc] ?? mismatch();
      return code < 0xd0 ? unsigned(take(size)) : BigInt.asIntN(8 * size, unsigned(take(size)));
    };
    const integer = () => Number(wide());
    const list = (member) => () => Array.from({ length: members(0, itemsBefore + bytes.length / 64) }, () => member());
    const spans = list(() => members(2, 2) && [integer(), integer()]);
    const splice = (code = tag()) => (code === 0xc0 ? null : members(3, 3, code) && [integer(), spans(), spans()]);
    const kind = () => [String.fromCharCode(...string().subarray(0, 32))].find((name) => KINDS.has(name)) ?? mismatch();
    const fields = [
      integer, kind, wide, binary, binary, splice, integer, binary, binary, binary, binary,
      boolean, binary, binary, binary, list(integer), boolean, binary, binary, integer, binary,
    ];
    try {
      const read = fields.slice(0, members(8, 21)).map((field) => field());
      if (at < bytes.length || read[0] !== 1 || ![1, 2, 3].includes(read[19] ?? 1) || read[7].length % 64) return null;
      const { 1: kind, 2: time, 3: previous, 5: splice, 6: firstId, 7: digests } = read;
      const { 8: details = [], 11: describes = false, 15: replaced = [], 19: layout = 1, 20: statement = [] } = read;
      return { kind, time, previous, splice, firstId, digests, details, describes, replaced, layout, statement };
    } catch (error) {
      if (error instanceof Mismatch) return null;
      throw error;
    }
  }

  function writtenTime(microseconds) {
    const fraction = ((microseconds % 1000000n) + 1000000n) % 1000000n;
    const second = new Date(Number((microseconds - fraction) / 1000n)).toJSON()?.slice(0, 19);
    return `${second}${fraction ? `.${String(fraction).padStart(6, "0")}` : ""}+00:00`;
  }

  // Lines. Each is read by its shape, so the first wrong character ends the work, however long the line is.

  class Scanner {
    at = 0;

    constructor(text) {
      this.text = text;
    }

    skip(literal) {
      const found = this.text.startsWith(literal, this.at);
      if (found) this.at += literal.length;
      return found;
    }

    expect(literal) {
      if (!this.skip(literal)) mismatch(literal);
    }

    match(pattern, expected) {
      pattern.lastIndex = this.at;
      const [found] = pattern.exec(this.text) ?? mismatch(expected);
      this.at += found.length;
      return found;
    }
  }

  const INTEGER = /0|-?[1-9]\d{0,15}/y;
  const integer = (scanner) => [Number(scanner.match(INTEGER, "an integer"))].find(Number.isSafeInteger) ?? mismatch("a smaller integer");
  const bytes = (scanner) => fromBase64(scanner.match(/"[^"]*"/y, "base64").slice(1, -1)) ?? mismatch("base64");
  const uid = (scanner) => scanner.match(/"[0-9a-f]{32}"/y, "a uid in hex").slice(1, -1);
  const orNull = (shape) => (scanner) => (scanner.skip("null") ? null : shape(scanner));

  function string(scanner) {
    const { text, at: start } = scanner;
    scanner.expect('"');
    const written = text.slice(start, endOfString(text, start));
    try {
      const value = JSON.parse(written);
      if (value.isWellFormed() && JSON.stringify(value) === written) {
        scanner.at = start + written.length;
        return value;
      }
    } catch {}
    mismatch("a string in its plainest spelling");
  }

  function each(scanner, action) {
    scanner.expect("[");
    if (scanner.skip("]")) return;
    do action();
    while (scanner.skip(","));
    scanner.expect("]");
  }

  const listOf = (shape, most) => (scanner) => {
    const members = [];
    each(scanner, () => members.push(shape(scanner)) <= most || mismatch(`at most ${most} members`));
    return members;
  };

  /** It stays text, as it is only compared with the header's. */
  function spliceText(scanner) {
    const start = scanner.at;
    const inOrder = (...parts) => parts.forEach((part) => (typeof part === "string" ? scanner.expect(part) : part(scanner)));
    const spans = () => each(scanner, () => inOrder("[", integer, ",", integer, "]"));
    if (!scanner.skip("null")) inOrder("[", integer, ",", spans, ",", spans, "]");
    return scanner.text.slice(start, scanner.at);
  }

  const object = (fields, opening = "{") => {
    const entries = Object.entries(fields).map(([name, shape], index) => [`${index ? "," : opening}"${name}":`, name, shape]);
    return (scanner) => {
      const made = {};
      for (const [before, name, shape] of entries) {
        scanner.expect(before);
        made[name] = shape(scanner);
      }
      scanner.expect("}");
      return made;
    };
  };

  const proof = listOf(bytes, 64);
  const line = (type, opening, fields) => ({ type, opening: `{"line":${opening},`, shape: object(fields, "") });
  const sealedStatement = object({ version: integer, header: bytes, proof });
  const manifest = (format, statement) => line(format, `"turnlog-evidence","format":${format}`, {
    checkpoint: string, timestamps: listOf(bytes, 16), sessions: integer,
    statement: orNull(statement), consistency: orNull(object({ size: integer, proof })),
  });

  function signedStatement(scanner) {
    const time = integer(scanner);
    scanner.expect(",");
    const signature = bytes(scanner);
    scanner.expect("]");
    return { time, signature };
  }

  const FIRST_LINES = [
    line(1, '"turnlog-evidence","format":1', { uid, version: integer, position: integer, checkpoint: string, proof }),
    manifest(2, sealedStatement),
    manifest(3, (scanner) => (scanner.skip("[") ? signedStatement : sealedStatement)(scanner)),
  ];
  const SESSION = line("session", '"session"', { uid, version: integer, position: integer, proof });
  const EVENT_OR_CONTENT = [
    line("event", '"event"', { version: integer, kind: string, time: string, splice: spliceText, header: bytes }),
    line("content", '"content"', { id: integer, salt: bytes, text: string }),
  ];

  /** Names the cause if a file's first line shows that a browser, a shell or an editor wrote the file. */
  function refuseIfSavedAgain(first) {
    if (/^(fffe|feff)/.test(toHex(first.subarray(0, 2)))) {
      refuse("The file was saved as UTF-16, as PowerShell's > and some editors do. Use it as it was exported.");
    }
    if (["<", "From: <", "MIME-Version:", "bplist"].some((start) => startsWith(first, utf8(start)))) refuse(NO_BUNDLE);
  }

  function parseLine([number, encoded, isEnded], allowed) {
    const malformed = (message) => refuse(isEnded ? message : CUT_SHORT);
    if (allowed === FIRST_LINES) refuseIfSavedAgain(encoded);
    let scanner;
    try {
      scanner = new Scanner(decoder.decode(encoded));
    } catch {
      (allowed === FIRST_LINES ? refuse : malformed)(`Line ${number} is not UTF-8 text, so this is not Turnlog's evidence as it was exported.`);
    }
    const { type, shape } = allowed.find(({ opening }) => scanner.skip(opening)) ?? {};
    if (!type && allowed !== FIRST_LINES) malformed(`Line ${number} of the bundle is malformed: no such line belongs there.`);
    if (!type) {
      const format = /"format":\s*(\d{1,9})/.exec(scanner.text)?.[1];
      const newer = format > 3 && scanner.text.includes('"turnlog-evidence"');
      refuse(newer ? `The bundle is in format ${format}, from a newer release. Get a newer verifier.` : "This is not Turnlog's evidence as it was exported.");
    }
    try {
      const fields = shape(scanner);
      if (scanner.at < scanner.text.length) mismatch("the end of the line");
      return Object.assign(fields, { type });
    } catch (error) {
      if (!(error instanceof Mismatch)) throw error;
      malformed(`Line ${number} of the bundle is malformed: expected ${error.message} near column ${scanner.at + 1}.`);
    }
  }

  /** Yields each line with its line feed. `limit.bytes` may change between lines. */
  async function* split(chunks, limit) {
    let [pieces, size] = [[], 0];
    for await (const chunk of chunks) {
      for (let start = 0, end; start < chunk.length; start = end) {
        end = chunk.indexOf(10, start) + 1 || chunk.length;
        pieces.push(chunk.subarray(start, end));
        size += end - start;
        if (size > limit.bytes) refuse(`A line is longer than the ${limit.bytes.toLocaleString("en")} bytes that evidence may have there.`);
        if (chunk[end - 1] !== 10) continue;
        const whole = pieces.length > 1 ? join(pieces) : pieces[0];
        [pieces, size] = [[], 0];
        yield whole;
      }
    }
    if (size) yield join(pieces);
  }

  async function* embedded(lines) {
    const lenient = new TextDecoder("utf-8", { ignoreBOM: true });
    let opened = false;
    for await (const encoded of lines) {
      const text = lenient.decode(encoded).replace(/\r?\n$/, "");
      if (!opened) {
        opened = text === '<script type="application/x-turnlog-evidence">';
        if (!opened) break;
      } else if (text === "</script>") {
        return;
      } else if (encoded.at(-1) === 10) {
        yield (text && fromBase64(text)) || refuse("The bundle that this page embeds is malformed: a line is not base64.");
      }
    }
    refuse(opened ? "The page is cut short inside the bundle that it embeds." : NO_BUNDLE);
  }

  /** Yields each line that is not blank: its number, its trimmed bytes, and whether a line feed ends it. Sets `file.isPage`. */
  async function* bundleLines(chunks, file) {
    const limit = { bytes: LIMITS.firstLine };
    const lines = split(chunks, limit);
    const isSpace = (byte) => byte === 32 || (byte >= 9 && byte <= 13);
    let [number, blanks] = [0, 0];
    for await (let encoded of lines) {
      if (++number === 1) encoded = withoutBom(encoded);
      if (number === 1 && !file.isPage && startsWith(encoded, utf8("<!doctype html>"))) {
        if (encoded.length > LIMITS.pageLine) refuse(NO_BUNDLE);
        [file.isPage, limit.bytes] = [true, LIMITS.pageLine];
        return yield* bundleLines(embedded(lines), file);
      }
      file.isPage ??= false;
      let [start, end] = [0, encoded.length];
      while (start < end && isSpace(encoded[start])) start++;
      while (start < end && isSpace(encoded[end - 1])) end--;
      if (start < end) {
        [blanks, limit.bytes] = [0, LIMITS.line];
        yield [number, encoded.subarray(start, end), encoded.at(-1) === 10];
      } else if (++blanks > LIMITS.blanks) {
        refuse(`The bundle has more than ${LIMITS.blanks} blank lines in a row.`);
      }
    }
  }

  // The page

  const PAGE_BLOCK = 2 ** 16;
  const PAGE_TAIL = 256; // It holds the signature's line, and the white space that may follow it.
  const PAGE_ENDING = /<!-- turnlog-signature ([A-Za-z0-9+/]{85}[AQgw]==) -->[ \t\r\n]{0,100}$/;

  /** Passes a file's chunks on, and hashes them unless it turns out to be no page. Leaving a loop over it does not close it. */
  class HashedFile {
    isPage; // It is undefined until the first line has been read.
    #chunks;
    #chain = new Uint8Array(32);
    #waiting = new Uint8Array(0); // Its line ends are plain, and it is not in the chain yet.
    #fresh = [];
    #freshBytes = 0;

    constructor(chunks) {
      this.#chunks = (async function* () { yield* chunks; })();
    }

    [Symbol.asyncIterator] = () => ({ next: () => this.#next() });
    close = () => this.#chunks.return();

    async #next() {
      const next = await this.#chunks.next();
      if (next.done || this.isPage === false) return next;
      this.#fresh.push(next.value);
      if ((this.#freshBytes += next.value.length) > PAGE_BLOCK) await this.#takeFresh();
      return next;
    }

    async #takeFresh() {
      let fresh = join(this.#fresh.splice(0));
      this.#freshBytes = 0;
      if (!this.#waiting.length) fresh = withoutBom(fresh);
      const parts = [this.#waiting.at(-1) === 13 && fresh[0] === 10 ? this.#waiting.subarray(0, -1) : this.#waiting];
      let start = 0;
      for (let at = fresh.indexOf(13); at >= 0; at = fresh.indexOf(13, at + 1)) {
        if (fresh[at + 1] !== 10) continue;
        parts.push(fresh.subarray(start, at));
        start = at + 1;
      }
      this.#waiting = join([...parts, fresh.subarray(start)]);
      await this.#hashAllBut(PAGE_BLOCK + PAGE_TAIL);
    }

    async #hashAllBut(bytes) {
      for (; this.#waiting.length > bytes; this.#waiting = this.#waiting.subarray(PAGE_BLOCK)) {
        this.#chain = await sha256(this.#chain, this.#waiting.subarray(0, PAGE_BLOCK));
      }
    }

    /** Check 12. It reads the rest of the file. */
    async checkSigned(key) {
      while (!(await this.#next()).done);
      await this.#takeFresh();
      const [ending, signature] = PAGE_ENDING.exec(String.fromCharCode(...this.#waiting.subarray(-PAGE_TAIL))) ??
        tampered("The page does not end with the store's signature: it was cut short, something was added at its end, or the signature was taken out.");
      this.#waiting = this.#waiting.subarray(0, -ending.length);
      await this.#hashAllBut(0);
      if (!(await key.signs(fromBase64(signature), `turnlog-page/1\ndigest: "${toHex(this.#chain)}"\n`))) {
        tampered("The page was changed after its export: it is not the one that the store signed.");
      }
    }
  }

  // Sessions

  /** Comparisons that wait for a hash. WebCrypto is slow to answer, so a few hundred are asked for at once. */
  class Pending {
    #waiting = [];
    #bytes = 0;

    expect(hash, expected, size, problem) {
      this.#waiting.push([hash, expected, problem]);
      this.#bytes += size;
    }

    get full() {
      return this.#waiting.length >= 256 || this.#bytes > 4 * MiB;
    }

    async settle() {
      this.#bytes = 0;
      for (const [hash, expected, problem] of this.#waiting.splice(0)) if (!same(await hash, expected)) problem();
    }
  }

  class SessionCheck {
    #version = 0;
    #items = 0;
    #hash = [];
    #header = null;
    #contents = new Map();
    #absent = new Set();
    #replacements = new Map();
    #description;
    #unreadable = 0;

    constructor(claim, bundle) {
      Object.assign(this, { claim, bundle, uid: fromHex(claim.uid) });
    }

    #fail(problem, version = this.#version) {
      tampered(`Session ${this.claim.uid}${version ? `, version ${version}` : ""}: ${problem}.`);
    }

    /** Checks 6 and 7. */
    event(line) {
      this.#endEvent();
      const version = ++this.#version;
      if (line.version !== version || version > this.claim.version) this.#fail("an event is missing, extra or out of order here");
      const header = (this.#header = parseHeader(line.header, this.#items));
      const previous = this.#hash;
      this.#hash = eventHash(this.bundle.storeId, this.uid, version, line.header);
      if (!header) return void (this.#unreadable = version);
      this.bundle.pending.expect(previous, header.previous, line.header.length, () =>
        this.#fail("this event does not follow from the one before it", version));
      if (this.#unreadable) return void (this.#header = null); // Only the chain can still be checked.

      this.bundle.isNew ||= header.layout >= SIGNED_SINCE;
      if (header.firstId !== this.#items) this.#fail("its items do not take the next free ids");
      if (line.kind !== header.kind || line.time !== writtenTime(header.time) || line.splice !== JSON.stringify(header.splice)) {
        this.#fail("the kind, the time or the change that is written out is not the one that was sealed");
      }
      if (header.replaced.length !== (header.kind === "redact" ? header.digests.length / 64 : 0)) {
        this.#fail("only a redaction may replace content, with one item for each");
      }
      this.#items += header.digests.length / 64;
      if (header.kind === "erase") {
        this.#absent.clear();
        this.#replacements.clear();
        this.#description = undefined;
      }
      header.replaced.forEach((id, index) => {
        this.#absent.delete(this.#replacements.get(id) ?? id);
        this.#replacements.set(id, header.firstId + index);
      });
    }

    /** Check 8. */
    content({ id, salt, text }) {
      if (this.#unreadable) return;
      const [header, version] = [this.#header, this.#version];
      if (!header) this.#fail("content comes before any event");
      const what = id < 0 ? "the details" : `item ${id}`;
      const index = id - header.firstId;
      const digest = id === -version ? header.details : index >= 0 ? header.digests.subarray(64 * index, 64 * index + 64) : [];
      if (digest.length !== 64) this.#fail(`${what} cannot belong to this event`);
      if (this.#contents.has(id)) this.#fail(`the text of ${what} comes twice`);
      if (salt.length !== 32) this.#fail(`the salt of ${what} does not have 32 bytes`);
      this.bundle.pending.expect(sha256(PLAINTEXT, salt, utf8(text)), digest.subarray(32), text.length, () =>
        this.#fail(`the text of ${what} is not what was sealed`, version));
      this.#contents.set(id, this.bundle.onEvent && text);
      if (id === (this.#replacements.get(-1) ?? -1)) this.#description = text;
    }

    #endEvent() {
      if (!this.#header) return;
      const { kind, time, splice, firstId, details, describes, replaced } = this.#header;
      const [version, contents] = [this.#version, this.#contents];
      for (let id = firstId; id < this.#items; id++) if (!contents.has(id)) this.#absent.add(id);
      if (details.length && !contents.has(-version)) this.#absent.add(-version);
      const items = this.#items - firstId;
      this.bundle.onEvent?.({ uid: this.claim.uid, version, kind, time, splice, firstId, items, describes, replaced, contents });
      this.#contents = new Map();
    }

    /** Checks 9 and 10. Returns the data of the session's last leaf, and its part of the report. */
    async end() {
      this.#endEvent();
      await this.bundle.pending.settle();
      const { uid, version, position, proof } = this.claim;
      if (!this.#version || this.#version !== version) this.#fail(`it has ${this.#version} of its ${version} events`, 0);
      const leaf = leafData(this.uid, version, await this.#hash);
      if (!(await includes(this.bundle.checkpoint, BigInt(position), leaf, proof))) {
        if (this.#unreadable) this.#fail("the event's header cannot be read", this.#unreadable);
        this.#fail("its events are not the ones that the checkpoint seals", 0);
      }
      if (this.#unreadable) refuse(`Version ${this.#unreadable} of session ${uid} comes from a newer release. Get a newer verifier.`);
      for (const id of this.#absent) {
        this.#fail(`${id < 0 ? `the details of version ${-id} are` : `item ${id} is`} left out, and no redaction or erasure accounts for it`, 0);
      }
      const first = parseStored(this.#description ?? "{}");
      const inherited = Array.isArray(first.redacted) ? first.redacted.filter(Number.isInteger) : []; // by a fork
      const redacted = new Set([...this.#replacements.keys(), ...inherited]).size;
      return { leaf, redacted, summary: { uid, sessionId: first.session_id ?? null, version } };
    }
  }

  /** Check 3 for a sealed statement, given the data of the sessions' last leaves. Returns its time. */
  async function checkSealedStatement({ version, header, proof }, ends, bundle) {
    const { storeId, checkpoint } = bundle;
    const admin = new Uint8Array(16);
    const leaf = leafData(admin, version, await eventHash(storeId, admin, version, header));
    if (version < 1 || !(await includes(checkpoint, checkpoint.size, leaf, proof))) {
      tampered("The statement of completeness is not the last thing that the checkpoint seals.");
    }
    const read = parseHeader(header, 0) ?? refuse("The statement of completeness comes from a newer release. Get a newer verifier.");
    if (read.kind !== "export") tampered("What is given as the statement of completeness is another event.");
    if (!same(read.statement, ends)) tampered("The evidence is not complete: the store's sealed statement names other sessions, or other last events.");
    bundle.isNew ||= read.layout >= SIGNED_SINCE;
    return read.time;
  }

  /** Check 3 for a signed statement. Returns its time. */
  async function checkSignedStatement({ time, signature }, ends, { key, checkpoint }) {
    const [tree, leaves] = [await sha256(utf8(checkpoint.body)), await sha256(ends)].map(toHex);
    if (!(await key.signs(signature, `turnlog-complete/1\ncheckpoint: "${tree}"\nends: "${leaves}"\ntime: ${time}\n`))) {
      tampered("The evidence is not complete: the store did not sign its statement for these sessions, this checkpoint and this time.");
    }
    return BigInt(time);
  }

  /** Checks 2, 3 and 6 to 10. */
  async function checkSessions(first, lines, bundle) {
    const expected = first.type === 1 ? 1 : first.sessions;
    const allowed = first.type === 1 ? EVENT_OR_CONTENT : [...EVENT_OR_CONTENT, SESSION];
    const ended = [];
    let session = first.type === 1 ? new SessionCheck(first, bundle) : null;
    try {
      for await (const encoded of lines) {
        const line = parseLine(encoded, session ? allowed : [SESSION]);
        if (line.type === "session") {
          if (session) ended.push(await session.end());
          if (ended.length >= expected) tampered(`The bundle has more sessions than the ${expected} that it announces.`);
          if (session && line.uid <= session.claim.uid) tampered("The bundle's sessions are repeated or out of order.");
          session = new SessionCheck(line, bundle);
        } else {
          session[line.type](line);
        }
        if (bundle.pending.full) await bundle.pending.settle();
      }
    } finally {
      await bundle.pending.settle(); // Its faults lie earlier in the file than any that was just thrown.
    }
    if (!session) refuse("The bundle is cut short after its first line.");
    ended.push(await session.end());
    if (ended.length < expected) tampered(`The bundle has ${ended.length} of the ${expected} sessions that it announces.`);
    const { statement } = first;
    const checkStatement = statement?.signature ? checkSignedStatement : checkSealedStatement;
    const time = statement && (await checkStatement(statement, join(ended.map(({ leaf }) => leaf)), bundle));
    if (statement && (time < 0n || time / 1000000n > END_OF_9999)) tampered("The statement of completeness has an impossible time.");
    return {
      sessions: ended.map(({ summary }) => summary),
      redacted: ended.reduce((sum, { redacted }) => sum + redacted, 0),
      exportedAt: statement ? writtenTime(time) : null,
    };
  }

  /**
   * Verifies a bundle, or a page that embeds one, from an async iterable of Uint8Arrays. It stops at the first fault.
   *
   * Resolves to a report, whose `ok` is the verdict, or rejects with a Refusal. `onEvent` is given each event as it is
   * read. Nothing that it was given may be believed unless the report is ok. Unless `requireComplete` is true or false,
   * only evidence of format 3 needs a statement of completeness.
   */
  async function verify(chunks, { verifierKey, checkpoint: pasted, witnesses = [], quorum, requireComplete, onEvent }) {
    const key = await parseKey(verifierKey, "verifier key", 1);
    const kept = pasted == null ? null : parseCheckpoint(`${tidy(pasted)}\n`, "The checkpoint that you kept");
    const cosigners = await Promise.all(witnesses.map((witness) => parseKey(witness, "witness's key", 4)));
    if (new Set(cosigners.map(({ encoded }) => encoded)).size < cosigners.length) refuse("One witness's key is given twice.");
    if (quorum != null && !(Number.isInteger(quorum) && quorum >= 1 && quorum <= cosigners.length)) {
      refuse(`The quorum has to be at least 1, and no more than the number of witnesses, which is ${cosigners.length}.`);
    }

    const file = new HashedFile(chunks);
    const lines = bundleLines(file, file);
    try {
      const first = parseLine((await lines.next()).value ?? refuse("The file is empty."), FIRST_LINES);
      if (first.sessions < 1 || first.sessions > LIMITS.sessions) refuse("The bundle is malformed: it has to announce from 1 to 10,000 sessions.");
      // Anyone can add a cosignature, and a browser would show HTML in its name as a page.
      if (!file.isPage && first.checkpoint.includes("<")) refuse("The bundle is malformed: its checkpoint holds HTML.");
      const checkpoint = parseCheckpoint(first.checkpoint, "The bundle's checkpoint");
      const [, storeId] = /^turnlog\/([0-9a-f]{32})$/.exec(key.name) ?? tampered("The verifier key is the wrong one: it is not a Turnlog store's.");
      await checkSigned(key, checkpoint, "The evidence");
      if (kept) {
        await checkSigned(key, kept, "The checkpoint that you kept");
        await checkKept(kept, checkpoint, first.consistency);
      }
      const witnessed = cosigners.length ? await checkWitnessed(checkpoint, cosigners, quorum ?? cosigners.length) : null;
      // Anyone can lower the first line's format, so a sealed header's layout also sets `isNew`.
      const bundle = { key, storeId: fromHex(storeId), checkpoint, pending: new Pending(), onEvent, isNew: first.type >= SIGNED_SINCE };
      const found = await checkSessions(first, lines, bundle);
      if (!first.statement && (requireComplete ?? bundle.isNew)) { // Check 11
        tampered("The evidence has no statement of where its sessions end, so later changes or whole sessions may be left out." +
          (bundle.isNew ? " Evidence of format 3 is always exported with one, so it was taken out." : ""));
      }
      const signedPage = file.isPage && bundle.isNew;
      if (signedPage) await file.checkSigned(key);

      const strangers = checkpoint.signatures.filter((signature) => ![key, ...cosigners].some((known) => isBy(known)(signature)));
      const restored = checkpoint.origin !== key.name;
      const warnings = [
        first.statement?.signature && `This export comes from a store that is read-only, such as a backup, or was put back to an earlier state. It is complete only as of the checkpoint of the store's first ${checkpoint.size.toLocaleString("en")} events, which may be much older than the export. The live store may have had later events.`,
        found.redacted && `Contents replaced by redaction: ${found.redacted.toLocaleString("en")}. The wording of a replacement is the operator's, and may differ in any way from what was first recorded.`,
        restored && "The store was restored from a backup before this export. Events from between the backup and the restore may be lost, and this evidence would not show them.",
      ].filter(Boolean);
      const unchecked = [
        !first.statement && "Completeness. This bundle does not prove that its last event was the last, so later changes may be left out. Nor does it say when it was exported.",
        !kept && "Whether the store has rewritten its history. Give a checkpoint that you kept earlier to check that.",
        !witnessed && "When it existed. Its times are the store's own word.",
        strangers.length && `Signatures on the checkpoint whose keys you did not give: ${strangers.length}.`,
        first.timestamps?.length && `RFC 3161 timestamps: ${first.timestamps.length}. This verifier cannot check them, and \`turnlog verify --bundle\` can.`,
        file.isPage && !signedPage && "What the evidence file shows when you open it in a browser. Pages of this older format are not signed, so anyone may have changed their words. Only the bundle inside it is proved.",
        signedPage && (kept || witnessed) && "Whether the file's readable words agree with its bundle. They have only the store's signature, which your checkpoint and witnesses do not cover. This verifier shows the bundle.",
      ].filter(Boolean);
      return {
        ok: true, problems: [], warnings, unchecked, complete: Boolean(first.statement), consistent: Boolean(kept), witnessed,
        checkpoint: { origin: checkpoint.origin, size: Number(checkpoint.size) }, restored, recorded: Boolean(first.statement?.header), signedPage, ...found,
      };
    } catch (error) {
      if (!(error instanceof Tampering)) throw error;
      return {
        ok: false, problems: [error.message], warnings: [], unchecked: [], complete: false, consistent: false, witnessed: null,
        checkpoint: null, restored: false, recorded: false, signedPage: false, sessions: [], redacted: 0, exportedAt: null,
      };
    } finally {
      await lines.return();
      await file.close();
    }
  }

  return { verify, Refusal, parseStored, MAX_NOTE };
})();

if (typeof module === "object") module.exports = turnlogVerify;
