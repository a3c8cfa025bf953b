"""The Feishu client. Only this package imports `lark_oapi`, and the gateway never does."""
