package upstream

// A note says how far a change stream has come. It is kept with the values that it speaks for, and so shares their fate.

const notePrefix, noteSeconds = ourPrefix + "watch:", "86400"

// KeepNote reports whether Redis has taken it.
func (r *Redis) KeepNote(name string, note []byte) bool {
	_, err := r.askAboutKey(giveUp, "SET", notePrefix+name, string(note), "EX", noteSeconds)
	return err == nil
}

// Note returns nil if there is none.
func (r *Redis) Note(name string) ([]byte, error) {
	reply, err := r.askAboutKey(giveUp, "GET", notePrefix+name)
	if err != nil || reply.IsNull() {
		return nil, err
	}
	return reply.Bytes(), nil
}
