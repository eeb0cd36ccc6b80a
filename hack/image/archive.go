package main

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"
)

var epoch = time.Unix(0, 0).UTC()

// archive writes a folder's contents to a tar file. Times, owners and the umask leave no trace in it.
func archive(dir, file string) error {
	out, err := os.Create(file)
	if err != nil {
		return err
	}
	root, w := os.DirFS(dir), tar.NewWriter(out)
	err = fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		return addEntry(w, root, name, entry)
	})
	return errors.Join(err, w.Close(), out.Close())
}

func addEntry(w *tar.Writer, root fs.FS, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: 0o755, ModTime: epoch}
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		return w.WriteHeader(header)
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = fs.ReadLink(root, name); err != nil {
			return err
		}
		return w.WriteHeader(header)
	case info.Mode()&0o100 == 0:
		header.Mode = 0o644
	}
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := w.WriteHeader(header); err != nil {
		return err
	}
	content, err := root.Open(name)
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = io.Copy(w, content)
	return err
}
