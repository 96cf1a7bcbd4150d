package value

import "tiercache/internal/resp"

func appendGet(wire []byte, name string) []byte {
	return resp.AppendBulk(append(wire, "*2\r\n$3\r\nGET\r\n"...), name)
}

func parseString(get, pttl resp.Value) Fetched {
	if get.IsNull() {
		return absent
	}
	return Fetched{Kind: String, Body: get, TTL: number(pttl)}
}

// StringBody encodes a string as a copy holds it, which is as GET replies with it.
func StringBody(text []byte) resp.Value { return resp.AppendBulk(make([]byte, 0, len(text)+16), text) }
