"""The HTTP API that `gatekeeper serve` runs, for agents in other languages.

`calls`, `approvals` and `authzen` declare each `Endpoint`: a handler with its role and its request and response models.
`app` builds the routes and the OpenAPI document from them. A handler receives the `HttpService`, and raises `HttpError`
to reject a request.
"""
