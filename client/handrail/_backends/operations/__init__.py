"""Operations on conversations that the CLI, the SDK and the ACP agent share."""
