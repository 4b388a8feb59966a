#define _FILE_OFFSET_BITS 64
#define _DEFAULT_SOURCE
#include "file.h"

enum { LARGEST_READ = 1 << 30 };

#ifdef _WIN32
#include <windows.h>

File file_open(const char *path) {
    int length = MultiByteToWideChar(CP_UTF8, 0, path, -1, NULL, 0);
    wchar_t *wide = length ? malloc(length * sizeof *wide) : NULL;
    if (!wide) return NO_FILE;
    MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, length);
    HANDLE handle = CreateFileW(wide, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                                NULL, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, NULL);
    free(wide);
    return (File)handle;
}

static int64_t read_some(File file, uint8_t *target, size_t size, int64_t offset) {
    OVERLAPPED place = {0};
    place.Offset = (DWORD)offset;
    place.OffsetHigh = (DWORD)(offset >> 32);
    DWORD count;
    return ReadFile((HANDLE)file, target, (DWORD)size, &count, &place) ? (int64_t)count : -1;
}

bool file_close_unchanged(File file, const FileVersion *version) {
    const int64_t ticks_before_1970 = 116444736000000000;
    BY_HANDLE_FILE_INFORMATION now;
    bool known = GetFileInformationByHandle((HANDLE)file, &now);
    CloseHandle((HANDLE)file);
    if (!known) return false;
    int64_t ticks = (int64_t)now.ftLastWriteTime.dwHighDateTime << 32 | now.ftLastWriteTime.dwLowDateTime;
    return ((int64_t)now.nFileSizeHigh << 32 | now.nFileSizeLow) == version->size &&
           ticks - ticks_before_1970 == version->modified_ns / 100;
}

#else
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

static bool is_at(struct timespec time, int64_t ns) {
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec == (uint64_t)ns;
}

File file_open(const char *path) { return open(path, O_RDONLY | O_CLOEXEC); }

static int64_t read_some(File file, uint8_t *target, size_t size, int64_t offset) {
    ssize_t count;
    do count = pread((int)file, target, size, offset);
    while (count < 0 && errno == EINTR);
    return count;
}

bool file_close_unchanged(File file, const FileVersion *version) {
    struct stat now;
    bool known = fstat((int)file, &now) == 0;
    close((int)file);
    return known && now.st_size == version->size && is_at(now.st_mtim, version->modified_ns) &&
           (is_at(now.st_ctim, version->changed_ns) || (int64_t)now.st_ino == version->inode);
}
#endif

#ifdef __linux__
#include <sys/uio.h>

bool file_gather(File file, const Range *ranges, size_t count) {
    struct iovec pieces[MOST_GATHERED];
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        pieces[i] = (struct iovec){(void *)ranges[i].at, range_size(ranges[i])};
        size += pieces[i].iov_len;
    }
    return pwritev((int)file, pieces, (int)count, 0) == (ssize_t)size;
}
#else
bool file_gather(File file, const Range *ranges, size_t count) { return (void)file, (void)ranges, !count; }
#endif

bool file_read(File file, uint8_t *target, size_t size, int64_t offset) {
    while (size) {
        int64_t count = read_some(file, target, size < LARGEST_READ ? size : LARGEST_READ, offset);
        if (count <= 0) return false;
        target += count;
        offset += count;
        size -= (size_t)count;
    }
    return true;
}
