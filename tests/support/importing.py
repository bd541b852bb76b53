"""Short ways to write what an import takes and gives."""


def call(call_id, name="track", arguments="{}"):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}


def output(call_id, value):
    return {"type": "function_call_output", "call_id": call_id, "output": value}


def warned(result):
    return {each.what: each.count for each in result.warnings}


def contents(store):
    return {i.session_id: store.session(i.session_id).sync.get_items() for i in store.sessions()}
