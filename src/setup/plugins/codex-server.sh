#!/bin/sh
# $MARK. Runs the MCP server that its arguments name.
[ -x "$1" ] && exec "$@"

# The package is gone. Codex opens no session without this server, so here is one that has no tools.
while read -r request; do
  case $request in
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"intercom","version":"0"}}' ;;
    *'"tools/list"'*) answer='"result":{"tools":[]}' ;;
    *'"id":'*) answer='"error":{"code":-32601,"message":"intercom-native is no longer installed"}' ;;
    *) continue ;;
  esac
  id=${request#*'"id":'}
  printf '{"jsonrpc":"2.0","id":%s,%s}\n' "${id%%[,\}]*}" "$answer"
done
