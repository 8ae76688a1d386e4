//! What the catalog, the election and the back end share in talking to the API server.
