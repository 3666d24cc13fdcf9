"""Gemini's generateContent."""

import base64
import json

from support.vendors.base import Vendor, halves, require, walk


def _bytes(text):
    return base64.urlsafe_b64decode(text.replace("+", "-").replace("/", "_") + "==")


class Gemini(Vendor):
    name, provider, least_cached = "gemini-3.1-pro-preview", "gemini", 4096

    def error(self, status, message):
        kind = "RESOURCE_EXHAUSTED" if status == 429 else "INVALID_ARGUMENT"
        return {"error": {"code": status, "message": message, "status": kind}}

    def too_long(self, tokens):
        return f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({self.window})."

    def read(self, seen):
        from google.genai import types

        body, seen.streamed = seen.body, ":streamGenerateContent" in seen.path
        seen.add(body.get("systemInstruction"))
        for function in (function for tool in body.get("tools", ()) for function in tool["functionDeclarations"]):
            for inner in walk(function.get("parameters")):
                require(not inner.keys() & {"$ref", "$defs", "additionalProperties"}, "Invalid JSON payload received.")
            schemas = (function.get(key) for key in ("parametersJsonSchema", "parameters_json_schema", "parameters"))
            seen.tools[function["name"]] = next(filter(None, schemas), {})
            seen.add(function)
        waiting = 0
        for content in body["contents"]:
            types.Content.model_validate_json(json.dumps(content))
            require(parts := content.get("parts"), "contents.parts must not be empty.")
            answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
            require(len(answers) == waiting, "The number of function response parts must equal that of function calls.")
            waiting = len(calls := [part for part in parts if "functionCall" in part])
            for call in calls[:1]:
                require("thoughtSignature" in call, "Function call is missing a thought_signature.")
                known = {_bytes(self.sign(thought)): thought for thought in self.thought_for.values()}
                signature, skipping = _bytes(call["thoughtSignature"]), "skip_thought_signature_validator"
                require(signature in (*known, _bytes(skipping), skipping.encode()), "Corrupted thought signature.")
                seen.thoughts += filter(None, [known.get(signature)])
            require(all(part.get("text") != "" for part in parts), "Unable to submit request with an empty text.")
            seen.results += [str(next(iter(answer["response"].values()))) for answer in answers]
            seen.texts += [part["text"] for part in parts if "text" in part]
            seen.images += sum("inlineData" in part for part in parts)
            for part in parts:
                seen.add(part)
        require(body["contents"][-1]["role"] == "user", "Please ensure that the request ends with a user turn.")

    def write(self, seen, say):
        calls = [{"functionCall": {"name": n, "args": json.loads(a)}} for _, n, a in self.calls(say) if not say.cut]
        for call in calls[: bool(say.thought)]:
            call["thoughtSignature"] = self.sign(say.thought)
        parts = [*({"text": half} for half in halves(say.text)), *calls]
        usage = {"promptTokenCount": seen.tokens, "candidatesTokenCount": seen.output}
        usage |= {"cachedContentTokenCount": seen.read, "totalTokenCount": seen.tokens + seen.output}

        def chunk(parts, **more):
            candidate = {"content": {"role": "model", "parts": parts}, **more}
            return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": self.name}

        end = {"finishReason": "MAX_TOKENS" if say.cut else "STOP"}
        whole = chunk([*[{"text": say.text}] * bool(say.text), *calls], **end)
        return whole, [*(chunk([part]) for part in parts), chunk([{"text": ""}], **end)]
