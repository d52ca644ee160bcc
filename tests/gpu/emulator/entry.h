// Exports one kernel to the runtime. It follows the kernel file, with SIMT_KERNEL defined.
#pragma once

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];

namespace simt {

template <typename Scalar>
SIMT_UNCHECKED void declare(const Scalar*) {}

template <typename T, int AXES>
SIMT_UNCHECKED void declare(const View<T, AXES>* view) {
  add_array(view->data, view->shape, view->stride, AXES, sizeof(T), !__is_same(T, const T));
}

template <typename Function, size_t... INDEX>
struct Entry;

template <typename... Parameter, size_t... INDEX>
struct Entry<void(Parameter...), INDEX...> {
  static SIMT_UNCHECKED void run_thread(void* const* arguments) {
    SIMT_KERNEL(*static_cast<Parameter*>(arguments[INDEX])...);
  }

  static SIMT_UNCHECKED void declare_all(void* const* arguments, const size_t* sizes, size_t n) {
    if (n != sizeof...(Parameter) || ((sizes[INDEX] != sizeof(Parameter)) || ...)) {
      fail(nullptr, "arguments: their number or sizes differ from the parameters'");
    }
    (declare(static_cast<const Parameter*>(arguments[INDEX])), ...);
  }
};

template <typename... Parameter>
auto entry_for(void (*)(Parameter...))
    -> Entry<void(Parameter...), __integer_pack(sizeof...(Parameter))...>;

using ThisEntry = decltype(entry_for(&SIMT_KERNEL));

}  // namespace simt

extern "C" __attribute__((externally_visible)) const simt::Kernel simt_kernel = {
    simt::ThisEntry::run_thread, simt::ThisEntry::declare_all, __ehdr_start, __bss_start, _end};
