"""A scripted server with the OpenAI-style API. Its responses have the shape of llama-server's."""

from tests.scripted_ollama import ScriptedOllama, embed_text


class ScriptedOpenAI(ScriptedOllama):
    def __init__(self):
        super().__init__()
        self.listed_models = [{"id": "judge.gguf", "meta": {"n_ctx": 4096, "size": 9}}]

    @property
    def url(self):
        return f"http://{self.host}/v1"

    def list_requests(self, path):
        return [request for request_path, request, _ in self.requests if request_path == f"/v1{path}"]

    def build_response(self, path, request):
        match path:
            case "/v1/models":
                return {"object": "list", "data": self.listed_models}
            case "/v1/embeddings":
                data = [{"index": index, "embedding": embed_text(text)} for index, text in enumerate(request["input"])]
                return {"data": data}
            case "/v1/chat/completions":
                schema = request["response_format"]["json_schema"]["schema"]
                completion = super().build_response("/api/chat", request | {"format": schema})
                logprobs = {"content": completion["logprobs"]}
                return {
                    "choices": [{"message": completion["message"], "finish_reason": "stop", "logprobs": logprobs}],
                    "usage": {"prompt_tokens": 7, "completion_tokens": 2},
                }
        return {"error": f"Unexpected endpoint {path}"}  # LM Studio gives this with HTTP 200
