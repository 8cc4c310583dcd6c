package systemd

import (
	"cmp"
	"errors"
	"os"
	"os/user"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// Open tries to open a file as the service's user, which takes root. The kernel
// decides, so folders' modes and ACLs count too.
func (s *Service) Open(path string) error {
	account, err := user.Lookup(s.User)
	if err != nil {
		account, _ = user.LookupId(s.User)
		if account == nil {
			return err
		}
	}
	ids, _ := account.GroupIds() // Without a group file, the user has only its own.
	var groups []int
	for _, id := range append(ids, s.Groups...) {
		if group, err := user.LookupGroup(id); err == nil {
			id = group.Gid
		}
		if group, err := strconv.Atoi(id); err == nil {
			groups = append(groups, group)
		}
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)

	var openErr error
	err = AsUser(uid, gid, groups, func() {
		var file *os.File
		file, openErr = os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
		file.Close()
	})
	return cmp.Or(err, openErr)
}

// AsUser calls do with a user's rights to files, which takes root. Without them, it does not call it.
func AsUser(uid, gid int, groups []int, do func()) error {
	result := make(chan error)
	go func() {
		// These calls change one thread, which ends with this goroutine as it stays locked.
		runtime.LockOSThread()
		err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(gid), unix.Setfsuid(uid))
		if err == nil {
			do()
		}
		result <- err
	}()
	return <-result
}
