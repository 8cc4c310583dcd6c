package filewatch

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
)

// file is one look at a watched path.
type file struct {
	path string
	// folder holds path, and target is what path leads to; neither has a symlink.
	folder, target string
	// info is nil when the file is missing or out of reach.
	info fs.FileInfo
}

func inspect(path string) file {
	f := file{path: path, folder: cmp.Or(resolve(filepath.Dir(path)), filepath.Dir(path))}
	f.target = cmp.Or(resolve(path), filepath.Join(f.folder, filepath.Base(path)))
	f.info, _ = os.Stat(path)
	return f
}

// resolve returns "" for a path that leads nowhere.
func resolve(path string) string {
	path, err := filepath.Abs(path)
	if err == nil {
		path, _ = filepath.EvalSymlinks(path)
	}
	return path
}

func (f file) same(other file) bool {
	if f.info == nil || other.info == nil {
		return f.info == nil && other.info == nil
	}
	if !f.info.Mode().IsRegular() && !other.info.Mode().IsRegular() {
		return true // A pipe's times move when it is read.
	}
	return os.SameFile(f.info, other.info) && f.info.Size() == other.info.Size() &&
		f.info.ModTime().Equal(other.info.ModTime()) && f.info.Mode() == other.info.Mode()
}

// replaces reports whether f is another file, with content, in the place of before.
func (f file) replaces(before file) bool {
	return f.info != nil && before.info != nil && f.info.Size() > 0 && !os.SameFile(f.info, before.info)
}
