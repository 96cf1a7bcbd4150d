package upstream

import "tiercache/internal/resp"

// A note says how far a change stream has come. It is kept with the values that it speaks for, and so shares their fate.

const notePrefix, noteSeconds = ourPrefix + "watch:", "86400"

// KeepNote reports whether Redis has taken it.
func (r *Redis) KeepNote(name string, note []byte) bool {
	_, err := r.askAboutNote("SET", name, string(note), "EX", noteSeconds)
	return err == nil
}

// Note returns nil if there is none.
func (r *Redis) Note(name string) ([]byte, error) {
	reply, err := r.askAboutNote("GET", name)
	if err != nil || reply.IsNull() {
		return nil, err
	}
	return reply.Bytes(), nil
}

func (r *Redis) askAboutNote(command, name string, args ...string) (resp.Value, error) {
	key := notePrefix + name
	wire := resp.AppendCommand(nil, append([]string{command, key}, args...)...)
	return begin(r.Master(key).Link(0).Writes(), Call{Wire: wire, Count: 1}, giveUp).result()
}
