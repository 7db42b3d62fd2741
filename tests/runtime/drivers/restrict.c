/* restrict RULES PROGRAM ARGUMENTS...: runs a program under a seccomp filter. RULES has any of these words:
 *
 *   sealed-memfd  a memfd must have MFD_NOEXEC_SEAL, as with vm.memfd_noexec=2
 *   old-memfd     that flag is unknown, as before Linux 6.3
 *   no-memfd      there are none
 *   no-mprotect   no page may become executable, as with systemd's MemoryDenyWriteExecute
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common.h"

enum { NOEXEC_SEAL = 0x08 };

/* Fails the system call where `argument & mask` is `value`. */
static void forbid(uint32_t number, uint32_t argument, uint32_t mask, uint32_t value, uint32_t problem) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * argument),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | problem),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  REQUIRE(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof steps / sizeof *steps, steps}));
}

int main(int argc, char **argv) {
  REQUIRE(argc > 2 && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  if (strstr(argv[1], "sealed-memfd")) forbid(SYS_memfd_create, 1, NOEXEC_SEAL, 0, EACCES);
  if (strstr(argv[1], "old-memfd")) forbid(SYS_memfd_create, 1, NOEXEC_SEAL, NOEXEC_SEAL, EINVAL);
  if (strstr(argv[1], "no-memfd")) forbid(SYS_memfd_create, 1, 0, 0, EPERM);
  if (strstr(argv[1], "no-mprotect")) {
    forbid(SYS_mprotect, 2, PROT_EXEC, PROT_EXEC, EPERM);
    forbid(SYS_mmap, 2, PROT_WRITE | PROT_EXEC, PROT_WRITE | PROT_EXEC, EPERM);
  }
  return execvp(argv[2], argv + 2);
}
