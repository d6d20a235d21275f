"""Road segments and their condition ratings."""
