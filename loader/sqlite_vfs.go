package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"
)

// Even a reader of a WAL database creates its -wal and -shm files, and leaves
// them behind. The driver makes them the reader's own, and the application can
// then no longer write.

const guestVFSName = "tiercache"

// guestVFS creates those files for the database's owner, or not at all.
type guestVFS struct{ vfs.VFSFilename }

func init() { vfs.Register(guestVFSName, guestVFS{vfs.Find("os").(vfs.VFSFilename)}) }

// OpenFilename runs under a shared lock on the database, so nobody deletes the files meanwhile.
func (g guestVFS) OpenFilename(name *vfs.Filename, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	if flags&vfs.OPEN_WAL != 0 {
		for _, suffix := range []string{"-wal", "-shm"} {
			if err := createBeside(name.Database(), suffix, os.Geteuid()); err != nil {
				return nil, flags, vfs.SystemError(err, sqlite3.CANTOPEN)
			}
		}
	}
	return g.VFSFilename.OpenFilename(name, flags)
}

// createBeside gives a new file the database's mode and, as far as the user may, its owner and group.
func createBeside(database, suffix string, user int) error {
	if _, err := os.Lstat(database + suffix); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	info, err := os.Stat(database)
	if err != nil {
		return err
	}
	stat, mode := info.Sys().(*syscall.Stat_t), info.Mode().Perm()
	owner := int(stat.Uid)
	// The owner can write to a file of its own or one that is open to all, and root to any.
	harmless := user == owner || owner == 0 || mode&0o002 != 0
	lockout := fmt.Errorf("reading %s would create a %s file that its owner cannot write to: run as that user", database, suffix)
	if !harmless && user != 0 && mode&0o020 == 0 {
		return lockout
	}
	file, err := os.OpenFile(database+suffix, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	if user != 0 {
		owner = -1 // only root can give a file away
	}
	if err := errors.Join(file.Chmod(mode|0o600), file.Chown(owner, int(stat.Gid))); err != nil && !harmless {
		return errors.Join(lockout, os.Remove(file.Name()))
	}
	return nil
}
