/* Compares a hand-written kernel's parameter types with its declarations. NVRTC has no <type_traits>. */
namespace rlx_check {

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

/* C has two names for each 64-bit integer, and a third for a byte. */
template <class T> struct plain { using type = T; };
template <> struct plain<long> { using type = long long; };
template <> struct plain<unsigned long> { using type = unsigned long long; };
template <> struct plain<char> { using type = signed char; };
template <class T> struct plain<volatile T> { using type = typename plain<T>::type; };
template <class T> struct plain<const T> { using type = const typename plain<T>::type; };
template <class T> struct plain<const volatile T> { using type = const typename plain<T>::type; };
template <class T> struct plain<T *> { using type = typename plain<T>::type *; };
template <class T> struct plain<T *__restrict__> { using type = typename plain<T>::type *; };

template <class Actual, class Declared>
constexpr bool accepts = same<typename plain<Actual>::type, typename plain<Declared>::type>;

template <int K, class... P> struct nth { using type = void; };
template <int K, class First, class... Rest> struct nth<K, First, Rest...> : nth<K - 1, Rest...> {};
template <class First, class... Rest> struct nth<0, First, Rest...> { using type = First; };

template <class... P> struct parameters {
    static constexpr int count = sizeof...(P);
    template <int K> using parameter = typename nth<K, P...>::type;
};

template <class... P> parameters<P...> describe(void (*)(P...));

} // namespace rlx_check
